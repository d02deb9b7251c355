//! Messages for Slack's incoming webhooks.

use serde_json::{Value, json};

use super::message::{Message, Status};

/// Slack refuses a whole message if a block has more characters than these.
const LONGEST_HEADER: usize = 150;
const LONGEST_SECTION: usize = 3000;

/// Users' text goes only into plain-text blocks, where `__init__` is not emphasis.
pub(super) fn body(message: &Message) -> Value {
    let plain = |text: &str, most| json!({"type": "plain_text", "text": escape(text, most), "emoji": false});
    let title = match message.status {
        Status::Firing => format!("Regression in {}", message.service()),
        Status::Resolved => format!("Resolved: regression in {}", message.service()),
        Status::Test => "Test from Warpwatch".into(),
    };
    let mut blocks = vec![json!({"type": "header", "text": plain(&title, LONGEST_HEADER)})];
    let paragraphs = [message.summary.clone()].into_iter().chain(message.details());
    for paragraph in paragraphs.filter(|paragraph| !paragraph.trim().is_empty()) {
        blocks.push(json!({"type": "section", "text": plain(&paragraph, LONGEST_SECTION)}));
    }
    let target = escape(&message.link.replace('|', "%7C"), LONGEST_SECTION - 100);
    let link = json!({"type": "mrkdwn", "text": format!("<{target}|Open in Warpwatch>"), "verbatim": true});
    blocks.push(json!({"type": "section", "text": link}));
    // This is what a notification shows.
    let lead = if message.status == Status::Resolved { "Resolved: " } else { "" };
    let text = escape(&format!("{lead}{}", message.summary), LONGEST_SECTION);
    json!({"text": text, "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
}

/// Escapes what would make a mention or a link, and cuts the result between two characters.
fn escape(text: &str, most: usize) -> String {
    let (mut escaped, mut length) = (String::new(), 0);
    for c in text.chars() {
        let piece = match c {
            '&' => "&amp;",
            '<' => "&lt;",
            '>' => "&gt;",
            _ => &c.to_string(),
        };
        // Slack does not say what it counts, and this is the larger count.
        length += piece.encode_utf16().count();
        if length >= most {
            escaped.push('…');
            break;
        }
        escaped.push_str(piece);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_after_escaping_and_no_entity_is_cut() {
        assert_eq!(escape("<!here> & co", 100), "&lt;!here&gt; &amp; co");
        assert_eq!(escape("a<<<", 12), "a&lt;&lt;…");
    }
}
