//! Folders, links and pipes.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use warpwatch_trace::read::{read, survey};

use super::{gzip, kernel, names, trace};

#[test]
fn a_folder_lists_each_rank_once_in_natural_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    std::fs::create_dir(path("node")).unwrap();
    let ranks = ["7-TP-2.trace.json.gz", "7-TP-10.trace.json.gz", "node/merged-7.trace.json.gz"];
    let others = ["merged-7.trace.json.gz", "host.async_llm.1.pt.trace.json.gz", ".DS_Store"];
    for name in ranks.iter().chain(&others) {
        std::fs::write(path(name), trace(&[kernel("k", 1)])).unwrap();
    }
    symlink(folder.path(), path("node/loop")).unwrap();
    symlink(path("node"), path("latest")).unwrap();
    symlink(path(ranks[0]), path("0-first")).unwrap();
    symlink(path("gone"), path("dangling")).unwrap();

    let found = survey(folder.path()).unwrap();
    assert_eq!(found.units, ranks.map(path));
    assert_eq!(found.notes.len(), 3, "{:?}", found.notes);
    let rank = |unit: &Path| read(unit, &|_| ()).unwrap().into_timelines()[0].source.rank;
    assert_eq!([rank(&found.units[0]), rank(&found.units[1])], [Some(2), Some(10)]);
}

#[test]
fn a_pipe_is_read_and_progress_counts_its_bytes_once() {
    let packed = gzip(trace(&[kernel("piped", 1)]));
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&packed).unwrap();
    drop(writer);
    let (path, taken) = (format!("/dev/fd/{}", reader.as_raw_fd()), AtomicU64::new(0));
    let input = read(Path::new(&path), &|bytes| _ = taken.fetch_add(bytes, Ordering::Relaxed));
    assert_eq!(names(&input.unwrap().into_timelines()[0]), ["piped"]);
    assert_eq!(taken.into_inner(), packed.len() as u64);
}
