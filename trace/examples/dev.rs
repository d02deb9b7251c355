//! Usage: dev (json|md) [--baseline P] [--mapping P] PATH...

use warpwatch_trace::{Request, analyze};

fn main() {
    let mut args = std::env::args().skip(1);
    let (format, mut request) = (args.next().unwrap(), Request::default());
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--baseline" => request.baseline = args.next().map(Into::into),
            "--mapping" => request.mapping = args.next().map(Into::into),
            _ => request.paths.push(arg.into()),
        }
    }
    match analyze(&request, &|_| ()) {
        Ok(report) if format == "json" => println!("{}", serde_json::to_string(&report).unwrap()),
        Ok(report) => println!("{}", serde_json::to_string(&report.document()).unwrap()),
        Err(error) => {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}
