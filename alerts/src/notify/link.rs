//! Where the links in messages lead.

use std::str::FromStr;

use url::Url;

/// The address at which people reach the UI. It cannot hold a token or a password.
#[derive(Clone, Debug)]
pub struct ExternalUrl(Url);

impl FromStr for ExternalUrl {
    /// It never repeats the text, which may be a link that signs in.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("is not an HTTP URL; use a form such as https://warpwatch.example")?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.query().is_some() || url.fragment().is_some() {
            return Err("goes into every alert; remove its user, password, `?` and `#` parts");
        }
        Ok(Self(url))
    }
}

impl ExternalUrl {
    /// The UI's first page.
    pub(super) fn home(&self) -> String {
        self.0.to_string()
    }

    /// A regression's page.
    pub(super) fn regression(&self, id: &str) -> String {
        let mut url = self.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["regressions", id]);
        }
        url.into()
    }
}
