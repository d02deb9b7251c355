//! A language model's checked summary of a report.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use warpwatch_alerts::explain::{
    Explanation, Model, Reading, ToolReply, ToolSpec, Toolbox, summarize,
};
use warpwatch_query_api::tools::{Call, READ_REPORT};
use warpwatch_trace::document::{Block, Document, Section};

const TITLE: &str = "Summary by a language model";

/// The parts that the model gets unasked, where the report has them, beside the findings.
const OPENING: [&str; 4] = ["baseline", "kernels", "kernels (decode)", "runs"];

/// The model reads the report through one tool, and can read nothing else.
pub fn ask(model: &Model, document: Document) -> Result<Explanation> {
    let call = move |name: &str, arguments: &Value| -> ToolReply {
        let reply = Call::among(&[&READ_REPORT], name, arguments);
        Box::pin(std::future::ready(reply.and_then(|call| call.reply_from(&document))))
    };
    let (name, description) = (READ_REPORT.name, READ_REPORT.description);
    let specs = vec![ToolSpec { name, description, schema: READ_REPORT.schema() }];
    let tools = Toolbox { specs, call: Box::new(call) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let explanation = runtime.block_on(async {
        let mut opening = vec![tools.read(name, json!({})).await.map_err(|error| anyhow!(error))?];
        for part in OPENING {
            let read = tools.read(name, json!({"part": part})).await.ok();
            let is_new =
                |new: &Reading| opening.iter().all(|old| old.reply["table"] != new.reply["table"]);
            let read = read.filter(is_new);
            opening.extend(read);
        }
        Ok(summarize(model, &tools, opening).await?)
    });
    // A lookup of the endpoint's name may still be running.
    runtime.shutdown_background();
    explanation
}

/// The summary as a part of the report, or the reason that there is none.
pub fn section(outcome: Result<&Explanation, &str>) -> Section {
    let explanation = match outcome {
        Ok(explanation) => explanation,
        Err(reason) => {
            return Section::new(TITLE, vec![Block::Text(format!("There is none: {reason}."))]);
        }
    };
    let mut lines = vec![format!(
        "Written by a language model ({}), which can be wrong. Its names and figures were checked against this report.",
        explanation.model
    )];
    let Explanation { summary, cause, fix, .. } = explanation;
    let severity = json!(explanation.severity).as_str().map(str::to_owned);
    for (name, part) in
        [("Summary", summary), ("Cause", cause), ("Fix", fix), ("Severity", &severity)]
    {
        lines.extend(part.iter().map(|words| format!("{name}: {}", plain(words))));
    }
    for dropped in &explanation.dropped {
        lines.push(format!("Dropped, since {}: \"{}\"", dropped.reason, plain(&dropped.claim)));
    }
    Section::new(TITLE, lines.into_iter().map(Block::Text).collect())
}

/// The backticks were for the check. A document's text has no markup.
fn plain(words: &str) -> String {
    words.replace('`', "")
}
