//! The web UI, bundled at build time so that the binary needs no files beside it.
//!
//! [`asset`] gives the server the files of the site. [`report`] puts one profile and the site's
//! flame graph into a single HTML file that needs no server, and [`analysis`] does the same for a
//! report on traces.
//!
//! ```
//! let page = warpwatch_web::asset("index.html").unwrap();
//! assert_eq!(page.content_type, "text/html; charset=utf-8");
//! ```

mod asset;
mod report;

pub use asset::{Asset, asset};
pub use report::{analysis, report};
