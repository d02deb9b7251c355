//! A profile as one self-contained HTML file.

/// The page with its script and styles inlined, and allowed by hash in its security policy.
const TEMPLATE: &str = include_str!(concat!(env!("OUT_DIR"), "/report/report.html"));

/// Renders a page that shows one profile and works from `file://` with no network.
///
/// `profile_json` has the shape of the reply to `GET /api/v1/profile`. The title and every name in
/// the profile stay text, whatever they contain.
pub fn report(title: &str, profile_json: &str) -> String {
    let title = title.replace('&', "&amp;").replace('<', "&lt;");
    // In JSON, `<` occurs only inside strings, where this escape means the same. Without a `<`,
    // nothing can close the script element or open a comment in it.
    let profile = profile_json.replace('<', "\\u003c");
    // The title's slot comes first. Filling from the back keeps a slot's name in the inserted
    // text from being taken for the slot.
    TEMPLATE.replacen("{{profile}}", &profile, 1).replacen("{{title}}", &title, 1)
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
        let page = report("{{profile}}", r#""{{title}}""#);
        assert!(page.contains("<title>{{profile}}</title>"));
        assert!(page.contains(r#">"{{title}}"</script>"#));
    }
}
