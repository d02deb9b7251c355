//! Usage: dev (json|md|doc|csv|xlsx) [--rows N] [--all-traces] [--baseline P] [--mapping P] PATH...

use std::io::Write;

use warpwatch_trace::{Request, analyze, render};

fn main() {
    let mut args = std::env::args().skip(1);
    let (format, mut request) = (args.next().unwrap(), Request::default());
    let mut options = render::Options::default();
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--baseline" => request.baseline = args.next().map(Into::into),
            "--mapping" => request.mapping = args.next().map(Into::into),
            "--rows" => options.rows = args.next().unwrap().parse().unwrap(),
            "--width" => options.width = args.next().unwrap().parse().unwrap(),
            "--all-traces" => options.all_traces = true,
            _ => request.paths.push(arg.into()),
        }
    }
    match analyze(&request, &|_| ()) {
        Ok(report) if format == "json" => println!("{}", serde_json::to_string(&report).unwrap()),
        Ok(report) if format == "md" => {
            print!("{}", render::markdown(&report.document(), &options));
        }
        Ok(report) if format == "csv" => {
            print!("{}", render::csv(&report.document(), None).unwrap());
        }
        Ok(report) if format == "xlsx" => {
            std::io::stdout().write_all(&render::xlsx(&report.document()).unwrap()).unwrap();
        }
        Ok(report) => println!("{}", serde_json::to_string(&report.document()).unwrap()),
        Err(error) => {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}
