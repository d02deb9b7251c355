//! The form of a model's answer.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::ToolSpec;

/// The tool that a model calls to answer.
pub(super) const TOOL: &str = "answer";

/// How urgent a model holds a change to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// It can wait.
    Low,
    /// It is worth fixing soon.
    Medium,
    /// It wastes much of the job's time.
    High,
    /// The job does next to no work.
    Critical,
}

/// As the model gave it, unchecked.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Answer {
    pub summary: String,
    pub cause: String,
    pub fix: String,
    pub severity: Severity,
}

pub(super) fn schema() -> Value {
    let text = json!({"type": "string"});
    json!({
        "type": "object",
        "properties": {
            "summary": text, "cause": text, "fix": text,
            "severity": {"type": "string", "enum": ["low", "medium", "high", "critical"]},
        },
        "required": ["summary", "cause", "fix", "severity"],
        "additionalProperties": false,
    })
}

pub(super) fn tool() -> ToolSpec {
    ToolSpec { name: TOOL, description: "Gives your answer, and ends the work.", schema: schema() }
}

impl Answer {
    /// The error says what is wrong, in words that quote nothing of the model's.
    pub fn from_json(given: &Value) -> Result<Self, &'static str> {
        if !given.is_object() {
            return Err("it is not a JSON object");
        }
        let text = |name| match &given[name] {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            _ => Err("summary, cause and fix must be strings"),
        };
        let severity = json!(given["severity"].as_str().unwrap_or_default().trim().to_lowercase());
        let answer = Self {
            summary: text("summary")?,
            cause: text("cause")?,
            fix: text("fix")?,
            severity: serde_json::from_value(severity)
                .map_err(|_| "severity must be low, medium, high or critical")?,
        };
        if answer.summary.trim().is_empty() { Err("it has no summary") } else { Ok(answer) }
    }

    /// Finds the answer among a model's reasoning, prose and code fences.
    pub fn from_text(text: &str) -> Result<Self, &'static str> {
        let text = text.rsplit("</think>").next().unwrap_or_default();
        let objects = text.match_indices('{').take(32).filter_map(|(start, _)| {
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>().next()?.ok()
        });
        let answer = objects.filter(|object| object.get("summary").is_some()).last();
        Self::from_json(&answer.ok_or("it holds no JSON object with a summary")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_found_inside_other_text() {
        let json = r#"{"summary": "Slow {x}.", "cause": null, "fix": "Undo.", "severity": "High"}"#;
        for text in [
            json.to_owned(),
            format!("Here {{it}} is:\n```json\n{json}\n```\nAnything else?"),
            format!(r#"<think>{{"summary": "a draft"}}</think>{json}"#),
            format!(r#"{{"name": "answer", "arguments": {json}}}"#),
        ] {
            let Answer { summary, cause, severity, .. } = Answer::from_text(&text).unwrap();
            assert_eq!((&*summary, &*cause, severity), ("Slow {x}.", "", Severity::High));
        }
    }

    #[test]
    fn a_faulty_answer_is_refused_with_its_fault() {
        for (text, fault) in [
            (r#"{"summary": "Slow", "severity": "hi"#, "no JSON object"),
            (r#"{"summary": "Slow", "severity": "dire"}"#, "severity must be"),
            (r#"{"summary": ["Slow"], "severity": "low"}"#, "must be strings"),
            (r#"{"summary": " ", "severity": "low"}"#, "no summary"),
        ] {
            assert!(Answer::from_text(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
