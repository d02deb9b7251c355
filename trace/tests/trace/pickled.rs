//! JSON as a pickle, so that a snapshot can be written down and changed as plain data.

use serde_json::Value;

/// A pickle of protocol 2.
pub fn pickled(value: &Value) -> Vec<u8> {
    let mut bytes = vec![0x80, 2];
    write(value, &mut bytes);
    bytes.push(b'.');
    bytes
}

fn write(value: &Value, bytes: &mut Vec<u8>) {
    match value {
        Value::Null => bytes.push(b'N'),
        Value::Bool(value) => bytes.push(if *value { 0x88 } else { 0x89 }),
        Value::Number(number) => {
            if let Some(whole) = number.as_i128() {
                bytes.extend([0x8a, 9]);
                bytes.extend(&whole.to_le_bytes()[..9]);
            } else {
                bytes.push(b'G');
                bytes.extend(number.as_f64().unwrap().to_be_bytes());
            }
        }
        Value::String(text) => {
            bytes.push(b'X');
            bytes.extend(u32::try_from(text.len()).unwrap().to_le_bytes());
            bytes.extend(text.as_bytes());
        }
        Value::Array(items) => {
            bytes.extend(b"](");
            for item in items {
                write(item, bytes);
            }
            bytes.push(b'e');
        }
        Value::Object(fields) => {
            bytes.extend(b"}(");
            for (key, value) in fields {
                write(&key.as_str().into(), bytes);
                write(value, bytes);
            }
            bytes.push(b'u');
        }
    }
}
