//! The admin token, and the randomness behind it and other secrets.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The secret that a request must show. Its `Debug` form hides it.
#[derive(Clone)]
pub struct Token(String);

/// A token that no HTTP header could carry.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a token must be 1 to 1024 printable ASCII characters, with no spaces")]
pub struct TokenError;

/// Random bytes from the operating system.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux always has random bytes to give");
    bytes
}

impl Token {
    /// A new token of 192 random bits.
    pub fn generate() -> Self {
        Self(hex::encode(random::<24>()))
    }

    /// The token's text.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Whether an `Authorization` header shows this token. The time taken says nothing about it.
    pub fn admits(&self, authorization: &[u8]) -> bool {
        let Some((scheme, shown)) = authorization.split_at_checked("Bearer ".len()) else {
            return false;
        };
        // Hashing first hides the token's length too.
        let (shown, own) = (Sha256::digest(shown.trim_ascii()), Sha256::digest(&self.0));
        scheme.eq_ignore_ascii_case(b"Bearer ") && bool::from(shown[..].ct_eq(&own[..]))
    }
}

impl FromStr for Token {
    type Err = TokenError;

    /// Space around the token, such as a file's last newline, is not part of it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let fits = (1..=1024).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_graphic());
        if fits { Ok(Self(text.to_owned())) } else { Err(TokenError) }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_token_as_a_bearer_is_admitted() {
        let token: Token = "sesame\n".parse().unwrap();
        assert!(token.admits(b"Bearer sesame") && token.admits(b"bearer  sesame"));
        for header in ["", "sesame", "Bearer ", "Bearer sesam", "Bearer sesame1", "Digest sesame"] {
            assert!(!token.admits(header.as_bytes()), "{header}");
        }
    }

    #[test]
    fn an_empty_token_cannot_open_the_server_to_all() {
        for text in ["", " ", "two words", "é"] {
            assert_eq!(text.parse::<Token>().unwrap_err(), TokenError);
        }
    }
}
