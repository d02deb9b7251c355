//! The queries that a model can make: the explaining one in the server, or any over MCP.
//!
//! A tool is one GET route, and a function that cuts the route's reply down to what a model can
//! take in. Nothing here does I/O, so the caller chooses how the route is reached.
//!
//! ```
//! use serde_json::json;
//! use warpwatch_query_api::tools::Call;
//!
//! let call = Call::new("list_labels", &json!({"name": "service"}))?;
//! assert_eq!((call.route(), call.parameters()), ("labels".into(), vec![("name", "service")]));
//! let reply = call.reply(br#"{"labels": {"service": ["train"]}, "types": ["cpu"]}"#)?;
//! assert_eq!(reply["labels"][0]["values"], json!(["train"]));
//! # Ok::<(), String>(())
//! ```

mod charts;
mod fit;
mod listings;
mod profiles;
mod stacks;
mod table;
mod traces;
mod units;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use warpwatch_profile::ProfileType;
use warpwatch_trace::document::Document;

pub use self::table::{ANALYZE_TRACE, READ_REPORT, TOOLS, TRACE_TOOLS};

const DEFAULT_ROWS: usize = 10;
const MAX_ROWS: usize = 30;

/// A query that only reads.
pub struct Tool {
    /// What a model calls it by.
    pub name: &'static str,
    /// What it gives.
    pub description: &'static str,
    arguments: &'static [Argument],
    /// Under `/api/v1/`. An argument named `id` is appended. Empty if the caller has the report.
    route: &'static str,
    /// Turns the arguments into the route's parameters, where they differ.
    prepare: fn(&mut Call),
    shape: Shape,
}

/// How a route's reply becomes the tool's.
enum Shape {
    Json(fn(&Value, &Call) -> Value),
    /// It is a [`Document`].
    Report,
}

struct Argument {
    name: &'static str,
    form: Form,
    description: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Text,
    RequiredText,
    Rows,
    ProfileType,
    OneOf(&'static [&'static str]),
}

impl Tool {
    /// The JSON Schema of its arguments.
    pub fn schema(&self) -> Value {
        let describe = |argument: &Argument| {
            let mut schema = match argument.form {
                Form::Text | Form::RequiredText => json!({"type": "string"}),
                Form::Rows => json!({"type": "integer", "minimum": 1, "maximum": MAX_ROWS}),
                Form::ProfileType => json!({"type": "string", "enum": ProfileType::ALL}),
                Form::OneOf(choices) => json!({"type": "string", "enum": choices}),
            };
            schema["description"] = json!(argument.description);
            (argument.name, schema)
        };
        json!({
            "type": "object",
            "properties": self.arguments.iter().map(describe).collect::<Value>(),
            "required": self.required().collect::<Value>(),
            "additionalProperties": false,
        })
    }

    fn required(&self) -> impl Iterator<Item = &'static str> {
        self.arguments.iter().filter(|one| one.form == Form::RequiredText).map(|one| one.name)
    }
}

/// A tool with its arguments, ready to be sent.
pub struct Call {
    tool: &'static Tool,
    parameters: BTreeMap<&'static str, String>,
    /// The most rows in a list.
    rows: usize,
    id: Option<String>,
    function: String,
    /// The part of a report, and whose.
    part: Option<String>,
    trace: Option<String>,
}

impl Call {
    /// Checks what the route cannot. The error tells a model how to correct its call.
    pub fn new(name: &str, arguments: &Value) -> Result<Self, String> {
        Self::among(&TOOLS.each_ref(), name, arguments)
    }

    /// The same, where the model has other tools than [`TOOLS`].
    pub fn among(tools: &[&'static Tool], name: &str, arguments: &Value) -> Result<Self, String> {
        let tool = *tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let names: Vec<_> = tools.iter().map(|tool| tool.name).collect();
            format!("there is no such tool; use one of {}", names.join(", "))
        })?;
        let mut parameters = BTreeMap::new();
        for (name, value) in arguments.as_object().ok_or("the arguments must be a JSON object")? {
            let known = tool.arguments.iter().find(|one| one.name == name).ok_or_else(|| {
                let names: Vec<_> = tool.arguments.iter().map(|one| one.name).collect();
                let name = fit::shorten(name, 64);
                format!("unknown argument {name:?}; {} takes {}", tool.name, names.join(", "))
            })?;
            let text = match value {
                Value::Null => String::new(),
                Value::String(text) => text.trim().to_owned(),
                Value::Number(number) => number.to_string(),
                _ => return Err(format!("{name} must be a string or a number")),
            };
            if !text.is_empty() {
                parameters.insert(known.name, text);
            }
        }
        if let Some(name) = tool.required().find(|name| !parameters.contains_key(name)) {
            return Err(format!("{} needs the argument {name}", tool.name));
        }
        let rows = parameters.remove("limit").map_or(Some(DEFAULT_ROWS), |text| text.parse().ok());
        let rows = (rows.filter(|rows| *rows > 0))
            .ok_or_else(|| format!("limit: use a whole number from 1 to {MAX_ROWS}"))?;
        // It becomes part of a path.
        let id = parameters.remove("id");
        if id.as_ref().is_some_and(|id| !id.bytes().all(|c| c.is_ascii_alphanumeric())) {
            return Err(format!("id: use one that list_{} gives", tool.route));
        }
        let function = parameters.remove("function").unwrap_or_default();
        let (part, trace) = (parameters.remove("part"), parameters.remove("trace"));
        let rows = rows.min(MAX_ROWS);
        let mut call = Self { tool, parameters, rows, id, function, part, trace };
        (tool.prepare)(&mut call);
        Ok(call)
    }

    /// The route to GET, under `/api/v1/`.
    pub fn route(&self) -> String {
        let route = self.tool.route;
        self.id.as_ref().map_or_else(|| route.to_owned(), |id| format!("{route}/{id}"))
    }

    /// The route's query parameters.
    pub fn parameters(&self) -> Vec<(&str, &str)> {
        self.parameters.iter().map(|(name, value)| (*name, value.as_str())).collect()
    }

    /// The tool's reply, from the body of the route's.
    ///
    /// It repeats no name from the arguments, so a model cannot make evidence by asking for it.
    pub fn reply(&self, body: &[u8]) -> Result<Value, String> {
        let body: Value = (serde_json::from_slice(body).ok().filter(Value::is_object)).ok_or(
            "the reply is not a JSON object; check that --server names a Warpwatch server",
        )?;
        match self.tool.shape {
            Shape::Json(shape) => Ok(fit::fit(shape(&body, self))),
            Shape::Report => self.reply_from(&serde_json::from_value(body).map_err(
                |_| "the reply is not a report; use one release for this command and the server",
            )?),
        }
    }

    /// The reply of a tool that reads a report on traces.
    pub fn reply_from(&self, report: &Document) -> Result<Value, String> {
        traces::report(report, self).map(fit::fit)
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// What a reply says when it shows only some of its rows.
fn cut(shown: usize, all: usize, what: &str) -> Value {
    json!((shown < all).then(|| format!("only {shown} of {all} {what} are shown")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_call_is_told_how_to_be_right() {
        for (tool, arguments, complaint) in [
            ("mute", json!({}), "use one of list_labels, "),
            ("diff", json!(null), "must be a JSON object"),
            ("diff", json!({"format": "pprof"}), "unknown argument \"format\"; diff takes type, "),
            ("diff", json!({"query": {"service": "a"}}), "query must be a string"),
            ("diff", json!({"limit": 0}), "from 1 to 30"),
            ("stacks", json!({"function": " "}), "needs the argument function"),
            ("read_regression", json!({"id": "../recording"}), "use one that list_regressions"),
        ] {
            let error = Call::new(tool, &arguments).err().unwrap();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
