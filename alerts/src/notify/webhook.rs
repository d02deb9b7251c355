//! Webhooks, signed as the Standard Webhooks specification says, so that its libraries verify them.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use ring::hmac;
use serde_json::{Value, json};
use warpwatch_profile::time::Time;

use super::message::{Message, Status};

/// `whsec_` and then the key in base64, or any other text as the key itself.
#[derive(Clone)]
pub(super) struct Secret(hmac::Key);

impl FromStr for Secret {
    type Err = &'static str;

    /// Space around it, such as a file's last newline, is not part of it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = match text.trim().strip_prefix("whsec_") {
            Some(encoded) => (STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')))
                .map_err(|_| "has no base64 after `whsec_`")?,
            None => text.trim().into(),
        };
        if key.is_empty() {
            return Err("is empty");
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }
}

impl Secret {
    /// The headers of one attempt.
    pub fn sign(&self, id: &str, now: Time, body: &str) -> [(&'static str, String); 3] {
        let seconds = now.unix_millis() / 1000;
        let tag = hmac::sign(&self.0, format!("{id}.{seconds}.{body}").as_bytes());
        [
            ("webhook-id", id.to_owned()),
            ("webhook-timestamp", seconds.to_string()),
            ("webhook-signature", format!("v1,{}", STANDARD.encode(tag))),
        ]
    }
}

/// Programs read it, so names are whole and exact.
pub(super) fn body(message: &Message, now: Time) -> Value {
    let (name, time) = match message.status {
        Status::Firing => ("regression.firing", message.item.map(|it| it.regression.detected_at)),
        Status::Resolved => ("regression.resolved", message.item.and_then(|it| it.resolved_at)),
        Status::Test => ("test", None),
    };
    let mut data = message.item.map_or_else(|| json!({"summary": message.summary}), |it| json!(it));
    data["link"] = json!(message.link);
    json!({"type": name, "timestamp": time.unwrap_or(now), "data": data})
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The vector that the Standard Webhooks libraries are tested with.
    #[test]
    fn the_signature_is_the_published_one() {
        let secret: Secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\n".parse().unwrap();
        let (id, time) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", Time::saturating(1_614_265_330_999));
        let [_, _, (_, signature)] = secret.sign(id, time, r#"{"test": 2432232314}"#);
        assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
