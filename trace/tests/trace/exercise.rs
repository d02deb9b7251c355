//! Takes files through everything that `warpwatch analyze` does. The fuzzer shares this file.

use std::path::{Path, PathBuf};

use warpwatch_trace::{Report, Request, analyze, render};

/// Analyses one file, or several as a folder and then as a run with a baseline and a mapping.
/// `folder` must be empty, and is left so. Gives the number of reports that came of it.
pub fn exercise(folder: &Path, files: &[(String, Vec<u8>)], with_workbook: bool) -> usize {
    let paths: Vec<PathBuf> = files.iter().map(|(name, _)| folder.join(name)).collect();
    for (path, (_, bytes)) in paths.iter().zip(files) {
        std::fs::write(path, bytes).unwrap();
    }
    let requests = match &paths[..] {
        [first, .., last] => vec![
            Request { paths: vec![folder.into()], ..Request::default() },
            Request {
                paths: vec![first.clone()],
                baseline: Some(last.clone()),
                mapping: Some(last.clone()),
            },
        ],
        _ => vec![Request { paths: paths.clone(), ..Request::default() }],
    };
    let reports = requests.iter().filter_map(|request| analyze(request, &|_| ()).ok());
    let count = reports.inspect(|report| write_out(report, with_workbook)).count();
    for path in paths {
        std::fs::remove_file(path).unwrap();
    }
    count
}

/// Whatever could be read must come out in every format.
fn write_out(report: &Report, with_workbook: bool) {
    serde_json::to_vec(report).unwrap();
    let document = report.document();
    serde_json::to_vec(&document).unwrap();
    render::markdown(&document, &render::Options::default());
    render::csv(&document, None).unwrap();
    if with_workbook {
        render::xlsx(&document).unwrap();
    }
}
