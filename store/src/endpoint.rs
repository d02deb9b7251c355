//! Where a ClickHouse database is, and how to sign in to it.

use std::fmt;
use std::str::FromStr;

use clickhouse::Client;
use percent_encoding::percent_decode_str;
use url::Url;

/// A URL of the form `http://USER:PASSWORD@HOST:PORT/DATABASE`. It displays without the password.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) origin: String,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) database: String,
}

/// Why a URL is no [`Endpoint`]. It never repeats the URL, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ClickHouse URL {0}; write it as http://USER:PASSWORD@HOST:8123/DATABASE")]
pub struct EndpointError(&'static str);

impl Endpoint {
    pub(crate) const DEFAULT_DATABASE: &str = "warpwatch";

    /// A client for statements that must work before the database exists.
    pub(crate) fn server_client(&self) -> Client {
        Client::default().with_url(&self.origin).with_user(&self.user).with_password(&self.password)
    }

    pub(crate) fn client(&self) -> Client {
        self.server_client()
            .with_database(&self.database)
            // An acknowledgement must mean that the rows are on disk.
            .with_setting("async_insert", "0")
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).map_err(|_| EndpointError("is malformed"))?;
        if url.scheme() != "http" {
            return Err(EndpointError("must use plain HTTP"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(EndpointError("cannot have parameters"));
        }
        let decode = |text: &str, default: &str| {
            percent_decode_str(if text.is_empty() { default } else { text })
                .decode_utf8_lossy()
                .into_owned()
        };
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            user: decode(url.username(), "default"),
            password: decode(url.password().unwrap_or_default(), ""),
            database: decode(url.path().trim_matches('/'), Self::DEFAULT_DATABASE),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.origin, self.database.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_is_decoded_and_never_shown() {
        let endpoint: Endpoint = "http://ann:p%40ss@db:8123".parse().unwrap();
        assert_eq!((&*endpoint.user, &*endpoint.password), ("ann", "p@ss"));
        assert_eq!(endpoint.to_string(), "http://db:8123/warpwatch");
    }

    #[test]
    fn a_url_whose_meaning_would_be_lost_is_refused() {
        for text in ["db:8123", "tcp://db:9000", "http://db:8123/?database=x", ""] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
