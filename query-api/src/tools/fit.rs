//! Keeps a reply small enough for a model.

use serde_json::{Value, json};

const MAX_BYTES: usize = 6000;
pub(super) const MAX_FRAME_CHARS: usize = 160;
const MAX_TEXT_CHARS: usize = 600;

/// Takes out the middle, since a frame begins with its name and ends with its place.
pub(super) fn shorten(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    let tail = most / 3;
    let head = text.chars().take(most - tail - 1);
    head.chain(['…']).chain(text.chars().skip(length - tail)).collect()
}

pub(super) fn frame(text: &Value) -> String {
    shorten(text.as_str().unwrap_or_default(), MAX_FRAME_CHARS)
}

/// Shortens long strings, and leaves out fields that are null.
fn tidy(value: &mut Value) {
    match value {
        Value::String(text) => *text = shorten(text, MAX_TEXT_CHARS),
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => fields.retain(|_, field| {
            tidy(field);
            !field.is_null()
        }),
        _ => {}
    }
}

/// Drops rows from the end of the largest list until the reply fits, and says so.
pub(super) fn fit(mut reply: Value) -> Value {
    tidy(&mut reply);
    while reply.to_string().len() > MAX_BYTES {
        reply["cut"] = json!("rows were left out to keep this short; ask for less");
        let Some(fields) = reply.as_object_mut() else { break };
        let sizes = fields.iter().map(|(name, field)| (field.to_string().len(), name));
        let Some(largest) = sizes.max().map(|(_, name)| name.clone()) else { break };
        if fields[&largest].as_array_mut().and_then(Vec::pop).is_none() {
            fields.remove(&largest);
        }
    }
    reply
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_frame_keeps_its_name_and_its_place() {
        let short = frame(&json!(format!("gemm<{}> (libtorch.so)", "é".repeat(900))));
        assert!(short.starts_with("gemm<é") && short.ends_with("é> (libtorch.so)"));
        assert_eq!((short.chars().count(), short.matches('…').count()), (160, 1));
    }

    #[test]
    fn a_reply_of_any_size_fits_and_says_what_it_lost() {
        let rows: Vec<_> = (0..30).map(|n| format!("{n} {}", "\u{1}".repeat(200))).collect();
        let reply = fit(json!({"rows": rows, "few": [1, null], "none": null}));
        assert!(reply.to_string().len() <= 6000);
        assert_eq!((&reply["rows"][0], &reply["few"]), (&json!(rows[0]), &json!([1, null])));
        assert!(reply["cut"].is_string() && reply.get("none").is_none());
        assert_eq!(fit(json!({"rows": [1]})), json!({"rows": [1]}));
    }
}
