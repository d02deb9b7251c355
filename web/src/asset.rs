//! The site's static files.

use include_dir::{Dir, include_dir};

static SITE: Dir<'_> = include_dir!("$OUT_DIR/site");

/// One static file of the site.
#[derive(Clone, Copy, Debug)]
pub struct Asset {
    /// The file's contents.
    pub bytes: &'static [u8],
    /// The value for the `Content-Type` header.
    pub content_type: &'static str,
    /// Whether the name holds a hash of the contents, so that a browser may cache it for good.
    pub immutable: bool,
}

/// Looks up a file by its path without a leading slash, such as `index.html`.
///
/// Every page of the UI is `index.html`, which reads the address to decide what to show.
pub fn asset(path: &str) -> Option<Asset> {
    let file = SITE.get_file(path)?;
    let content_type = match file.path().extension().and_then(|extension| extension.to_str()) {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    Some(Asset { bytes: file.contents(), content_type, immutable: path.starts_with("assets/") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_that_the_page_names_is_served_with_a_type_and_cached_for_good() {
        let index = asset("index.html").unwrap();
        assert!(!index.immutable);
        let page = str::from_utf8(index.bytes).unwrap();
        let named: Vec<_> = page.split('"').filter(|part| part.starts_with("/assets/")).collect();
        assert!(!named.is_empty(), "{page}");
        for path in named {
            let file = asset(&path[1..]).unwrap();
            assert!(file.immutable, "{path}");
            assert_ne!(file.content_type, "application/octet-stream", "{path}");
        }
    }

    #[test]
    fn only_the_sites_files_are_found() {
        for path in ["", "assets", "missing.js", "../report/report.html", "/etc/passwd"] {
            assert!(asset(path).is_none(), "{path}");
        }
    }
}
