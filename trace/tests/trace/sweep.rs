//! A sweep of a tree: what counts as a run, and what is reused.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use warpwatch_trace::document::Block;
use warpwatch_trace::sweep::{Options, sweep};
use warpwatch_trace::{Request, analyze};

use crate::baseline::training;
use crate::ranks::{column, with_late, write};

fn single(path: &Path, gemm: i64) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    training(5, |_| (99, vec![("gemm", gemm)])).write(path);
}

fn runs(root: &Path, cache: Option<&Path>) -> Value {
    let options = Options { jobs: NonZero::new(3), cache: cache.map(PathBuf::from) };
    serde_json::to_value(sweep(root, &options, &|_| ()).unwrap().runs).unwrap()
}

#[test]
fn a_folder_of_ranks_is_one_run_and_unrelated_traces_are_one_each() {
    let tree = tempfile::tempdir().unwrap();
    single(&tree.path().join("bs16/trace.json"), 1600);
    single(&tree.path().join("bs8/trace.json"), 800);
    single(&tree.path().join("loose/a.json"), 100);
    single(&tree.path().join("loose/b.json"), 200);
    write(tree.path(), "tp4/rank#/trace.json", &with_late(2));
    fs::write(tree.path().join("bs8/config.json"), r#"{"batch": 8}"#).unwrap();
    let runs = runs(tree.path(), None);
    assert_eq!(
        column(&runs, "name"),
        json!(["bs8", "bs16", "loose/a.json", "loose/b.json", "tp4"])
    );
    assert_eq!(column(&runs, "rank_count"), json!([1, 1, 1, 1, 4]));
    assert_eq!([&runs[0]["steps"][0]["p50_us"], &runs[1]["steps"][0]["p50_us"]], [900.0, 1700.0]);
    assert_eq!(
        [&runs[0]["kernel_time_us"], &runs[0]["top_kernel"]],
        [&json!(4000.0), &json!("gemm")]
    );
    assert_eq!(runs[4]["stragglers"], json!([2]));
    assert_eq!(runs[4]["first_finding"]["kind"], "straggler");
}

#[test]
fn a_bad_run_is_a_row_with_its_error_and_stops_no_other() {
    let tree = tempfile::tempdir().unwrap();
    for run in ["empty", "garbage", "good"] {
        single(&tree.path().join(run).join("trace.json"), 100);
    }
    write(tree.path(), "partial/rank#.json", &with_late(2));
    for (file, text) in [("empty/trace", ""), ("garbage/trace", "<html>"), ("partial/rank0", "")] {
        fs::write(tree.path().join(format!("{file}.json")), text).unwrap();
    }
    let runs = runs(tree.path(), None);
    assert_eq!(column(&runs, "name"), json!(["empty", "garbage", "good", "partial"]));
    assert_eq!(column(&runs, "rank_count"), json!([null, null, 1, 3]));
    assert_eq!(runs[0]["error"], "the file is empty");
    assert!(runs[1]["error"].as_str().unwrap().starts_with("not a trace"));
    assert_eq!(runs[3]["error"], "rank0.json: the file is empty");

    let document = sweep(tree.path(), &Options::default(), &|_| ()).unwrap().document();
    let Some(Block::Table(table)) = document.sections[0].blocks.last() else { panic!("no table") };
    assert_eq!((table.rows.len(), table.columns.last().unwrap().as_str()), (4, "Error"));
}

#[test]
fn a_repeated_sweep_reuses_what_is_unchanged_and_gives_the_same_figures() {
    let tree = tempfile::tempdir().unwrap();
    let cache = tree.path().join("cache");
    let changed = tree.path().join("b/trace.json");
    single(&tree.path().join("a/trace.json"), 100);
    single(&changed, 200);
    write(tree.path(), "c/rank#.json", &with_late(1));
    let mut first = runs(tree.path(), Some(&cache));
    assert_eq!(column(&first, "reused"), json!([false, false, false]));
    first.as_array_mut().unwrap().iter_mut().for_each(|run| run["reused"] = true.into());
    assert_eq!(runs(tree.path(), Some(&cache)), first);

    // The same size and time of modification, as a restore from an archive can leave.
    let old = changed.metadata().unwrap();
    let text = fs::read_to_string(&changed).unwrap().replace("gemm", "gemv");
    // A file system's clock moves in ticks of a few milliseconds.
    while changed.metadata().unwrap().modified().unwrap() == old.modified().unwrap() {
        fs::write(&changed, &text).unwrap();
    }
    fs::File::open(&changed).unwrap().set_modified(old.modified().unwrap()).unwrap();
    assert_eq!(changed.metadata().unwrap().len(), old.len());
    let third = runs(tree.path(), Some(&cache));
    assert_eq!(column(&third, "reused"), json!([true, false, true]));
    assert_eq!(third[1]["top_kernel"], "gemv");
}

#[test]
fn a_damaged_entry_is_computed_again() {
    let (tree, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    single(&tree.path().join("trace.json"), 777);
    let first = runs(tree.path(), Some(cache.path()));
    let entry = cache.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let sound = fs::read(&entry).unwrap();
    let mut altered = sound.clone();
    altered[sound.windows(4).position(|digits| digits == b"3885").unwrap()] = b'4';
    for bytes in [&altered[..], &sound[..sound.len() / 2], &[]] {
        fs::write(&entry, bytes).unwrap();
        assert_eq!(runs(tree.path(), Some(cache.path())), first);
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_a_note_and_a_tree_without_runs_an_error() {
    let tree = tempfile::tempdir().unwrap();
    let trace = tree.path().join("trace.json");
    fs::write(tree.path().join("notes.txt"), "to do").unwrap();
    let options = Options { jobs: None, cache: Some(tree.path().join("notes.txt/cache")) };
    assert!(sweep(tree.path(), &options, &|_| ()).unwrap_err().to_string().contains("not a trace"));
    single(&trace, 100);
    let result = sweep(tree.path(), &options, &|_| ()).unwrap();
    assert_eq!(result.runs.len(), 1);
    assert!(result.notes.iter().any(|note| note.starts_with("Results could not be kept")));
}

#[test]
fn a_trace_that_is_cut_between_two_events_is_named_in_a_sweep_and_as_a_baseline() {
    let tree = tempfile::tempdir().unwrap();
    let cache = tempfile::tempdir().unwrap();
    let [cut, whole] = ["cut", "whole"].map(|run| tree.path().join(run).join("trace.json"));
    single(&cut, 100);
    single(&whole, 100);
    let text = fs::read_to_string(&whole).unwrap();
    fs::write(&cut, &text[..text.rfind(",{").unwrap()]).unwrap();
    for reused in [false, true] {
        let runs = runs(tree.path(), Some(cache.path()));
        let error = "trace.json: it is cut off, so the figures may lack events";
        assert_eq!(column(&runs, "error"), json!([error, null]));
        assert_eq!(column(&runs, "skipped_events"), json!([0, 0]));
        assert_eq!(runs[0]["reused"], reused);
    }
    let request = Request { paths: vec![whole], baseline: Some(cut), mapping: None };
    let document = analyze(&request, &|_| ()).unwrap().document();
    let warns = |block: &Block| matches!(block, Block::Text(text) if text.contains("is cut off"));
    assert!(document.sections.iter().flat_map(|section| &section.blocks).any(warns));
}
