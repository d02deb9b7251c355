//! A profile, or a report on traces, as one self-contained HTML file.

/// The page with its script and styles inlined, and allowed by hash in its security policy.
const PROFILE: &str = include_str!(concat!(env!("OUT_DIR"), "/report/report.html"));
/// The same for a report on traces.
const ANALYSIS: &str = include_str!(concat!(env!("OUT_DIR"), "/analysis/report.html"));

/// Renders a page that shows one profile and works from `file://` with no network.
///
/// `profile_json` has the shape of the reply to `GET /api/v1/profile`. The title and every name in
/// the profile stay text, whatever they contain.
pub fn report(title: &str, profile_json: &str) -> String {
    fill(PROFILE, title, profile_json)
}

/// Renders a page that shows a report on traces and works from `file://` with no network.
///
/// `document_json` is a `warpwatch_trace::document::Document`. The title and every name in the
/// document stay text, whatever they contain.
pub fn analysis(title: &str, document_json: &str) -> String {
    fill(ANALYSIS, title, document_json)
}

fn fill(template: &str, title: &str, json: &str) -> String {
    let title = title.replace('&', "&amp;").replace('<', "&lt;");
    // In JSON, `<` occurs only inside strings, where this escape means the same. Without a `<`,
    // nothing can close the script element or open a comment in it.
    let json = json.replace('<', "\\u003c");
    // The title's slot comes first. Filling from the back keeps a slot's name in the inserted
    // text from being taken for the slot.
    template.replacen("{{data}}", &json, 1).replacen("{{title}}", &title, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_adds_no_markup() {
        let hostile = report("</title><img src=x>&lt;", r#"{"name":"</script><!--<script>"}"#);
        assert_eq!(hostile.matches('<').count(), report("", "{}").matches('<').count());
        assert!(hostile.contains("<title>&lt;/title>&lt;img src=x>&amp;lt;</title>"));
        assert!(hostile.contains(r#"{"name":"\u003c/script>\u003c!--\u003cscript>"}"#));
    }

    #[test]
    fn text_that_looks_like_a_slot_is_kept() {
        let page = report("{{data}}", r#""{{title}}""#);
        assert!(page.contains("<title>{{data}}</title>"));
        assert!(page.contains(r#">"{{title}}"</script>"#));
    }
}
