//! The two protocols' requests and replies.

use serde_json::{Value, json};

use super::{Model, Protocol, ToolSpec, answer};

/// What a request asks of the endpoint. Each part is given up if the endpoint refuses it.
#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "endpoints differ in each independently")]
pub(super) struct Manner {
    pub tools: bool,
    /// Each reply must call a tool, which keeps small models from chatting.
    pub must_call: bool,
    /// With no tools, the reply must fit the answer's schema.
    pub schema: bool,
    /// The bound on a reply has its newer name, which newer models need and some servers ignore.
    pub completion_tokens: bool,
}

/// A model's call of a tool.
pub(super) struct Call {
    pub id: Value,
    pub name: String,
    /// Null if they were not JSON.
    pub arguments: Value,
}

/// One reply of a model.
pub(super) struct Turn {
    /// As it goes back into the conversation. Some models need their own reasoning untouched.
    pub message: Value,
    pub text: String,
    pub calls: Vec<Call>,
    pub tokens: Option<u64>,
    /// It ran into the bound on a reply's tokens.
    pub cut_short: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The text of a message's content, which is a string or a list of blocks.
fn text(content: &Value) -> String {
    let blocks = items(content).filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect()
}

impl Call {
    fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let arguments = match arguments {
            Value::Null => json!({}),
            Value::String(text) if text.trim().is_empty() => json!({}),
            Value::String(text) => serde_json::from_str(text).unwrap_or_default(),
            given => given.clone(),
        };
        Self { id: id.clone(), name: name.as_str().unwrap_or_default().to_owned(), arguments }
    }
}

impl Model {
    /// `tools` is empty unless the manner has tools.
    pub(super) fn request(
        &self,
        manner: Manner,
        system: &str,
        messages: &[Value],
        tools: &[ToolSpec],
    ) -> Value {
        let mut body = json!({"model": self.name});
        let most = json!(self.bounds.reply_tokens);
        match self.protocol {
            Protocol::OpenAi => {
                let system = [json!({"role": "system", "content": system})];
                body["messages"] = system.iter().chain(messages).cloned().collect();
                let bound =
                    if manner.completion_tokens { "max_completion_tokens" } else { "max_tokens" };
                body[bound] = most;
                let describe = |ToolSpec { name, description, schema }: &ToolSpec| {
                    let function =
                        json!({"name": name, "description": description, "parameters": schema});
                    json!({"type": "function", "function": function})
                };
                if manner.tools {
                    body["tools"] = tools.iter().map(describe).collect();
                    body["tool_choice"] = json!(if manner.must_call { "required" } else { "auto" });
                } else if manner.schema {
                    let schema =
                        json!({"name": answer::TOOL, "strict": true, "schema": answer::schema()});
                    body["response_format"] = json!({"type": "json_schema", "json_schema": schema});
                }
            }
            Protocol::Anthropic => {
                body["system"] = json!(system);
                body["messages"] = json!(messages);
                body["max_tokens"] = most;
                let describe = |tool: &ToolSpec| {
                    let ToolSpec { name, description, schema } = tool;
                    json!({"name": name, "description": description, "input_schema": schema})
                };
                if manner.tools {
                    body["tools"] = tools.iter().map(describe).collect();
                    body["tool_choice"] =
                        json!({"type": if manner.must_call { "any" } else { "auto" }});
                } else if manner.schema {
                    body["output_config"] =
                        json!({"format": {"type": "json_schema", "schema": answer::schema()}});
                }
            }
        }
        body
    }
}

impl Protocol {
    /// Reads a reply, if it is of this protocol.
    pub(super) fn turn(self, reply: &Value) -> Option<Turn> {
        let count = |name| reply["usage"][name].as_u64();
        let sum = |read, written| Some(count(read)?.saturating_add(count(written)?));
        match self {
            Self::OpenAi => {
                let choice = &reply["choices"][0];
                let message = choice.get("message").filter(|message| message.is_object())?;
                let call = |call: &Value| {
                    let function = &call["function"];
                    Call::new(&call["id"], &function["name"], &function["arguments"])
                };
                Some(Turn {
                    message: message.clone(),
                    text: text(&message["content"]),
                    calls: items(&message["tool_calls"]).map(call).collect(),
                    tokens: sum("prompt_tokens", "completion_tokens"),
                    cut_short: choice["finish_reason"] == "length",
                })
            }
            Self::Anthropic => {
                let content = reply.get("content").filter(|content| content.is_array())?;
                let calls = items(content).filter(|block| block["type"] == "tool_use");
                let call = |block: &Value| Call::new(&block["id"], &block["name"], &block["input"]);
                // The API can send an empty text block, but takes none back.
                let kept: Vec<_> = items(content).filter(|block| block["text"] != "").collect();
                let cached = ["cache_read_input_tokens", "cache_creation_input_tokens"].map(count);
                let with_cached = |own| cached.into_iter().flatten().fold(own, u64::saturating_add);
                Some(Turn {
                    message: json!({"role": "assistant", "content": kept}),
                    text: text(content),
                    calls: calls.map(call).collect(),
                    tokens: sum("input_tokens", "output_tokens").map(with_cached),
                    cut_short: reply["stop_reason"] == "max_tokens",
                })
            }
        }
    }

    /// The messages that answer a turn's calls, given with their ids.
    pub(super) fn results(self, results: Vec<(Value, Result<String, String>)>) -> Vec<Value> {
        let results = results.into_iter().map(|(id, result)| {
            let failed = result.is_err();
            let content = result.unwrap_or_else(|error| json!({"error": error}).to_string());
            match self {
                Self::OpenAi => json!({"role": "tool", "tool_call_id": id, "content": content}),
                Self::Anthropic => json!({
                    "type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed,
                }),
            }
        });
        match self {
            Self::OpenAi => results.collect(),
            Self::Anthropic => vec![json!({"role": "user", "content": results.collect::<Value>()})],
        }
    }
}
