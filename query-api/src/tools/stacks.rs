//! One function's place in a profile, for a model.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use warpwatch_profile::flame::Flame;

use super::fit::frame;
use super::profiles::selection;
use super::units::{in_unit, unit_of};
use super::{Call, items};

const MAX_NODES: usize = 50_000;
const STACKS: usize = 3;
const CALLERS_IN_A_STACK: usize = 8;

pub(super) fn prepare(call: &mut Call) {
    call.parameters.insert("max_nodes", MAX_NODES.to_string());
}

/// Which frames are meant: those with that very name, or else all that hold the text.
fn matching(frames: &[Value], wanted: &str) -> Vec<bool> {
    let text = |frame: &Value, field| frame[field].as_str().unwrap_or_default().to_owned();
    let is_named = |frame: &Value| {
        let name = text(frame, "name");
        name == wanted || name.ends_with(&format!(".{wanted}"))
    };
    // A frame that a tool has shortened must be found again.
    let holds = |frame: &Value| wanted.split('…').all(|part| text(frame, "text").contains(part));
    let any_is_named = frames.iter().any(is_named);
    frames.iter().map(|frame| if any_is_named { is_named(frame) } else { holds(frame) }).collect()
}

struct Node {
    parent: Option<usize>,
    frame: usize,
    total: f64,
}

/// None unless each node follows its parent and has a frame.
fn nodes(columns: &Value, frames: usize) -> Option<Vec<Node>> {
    let index = |name, at: usize| usize::try_from(columns[name][at].as_u64()?).ok();
    let node = |at| {
        let parent = index("parent", at);
        let frame = index("frame", at).filter(|frame| *frame < frames && parent < Some(at))?;
        Some(Node { parent, frame, total: columns["total"][at].as_f64()? })
    };
    (0..items(&columns["parent"]).len()).map(node).collect()
}

pub(super) fn stacks(body: &Value, call: &Call) -> Value {
    let (frames, unit) = (items(&body["frames"]), unit_of(body));
    let nodes = nodes(&body["nodes"], frames.len()).unwrap_or_default();
    let is_meant = matching(frames, &call.function);

    // Only the outermost match on a stack counts, so that recursion is not counted again.
    let (mut is_inside, mut outermost) = (Vec::new(), Vec::new());
    let [mut matches, mut callers, mut callees] = [const { BTreeMap::<usize, f64>::new() }; 3];
    for node in &nodes {
        let was_inside = node.parent.is_some_and(|parent| is_inside[parent]);
        let caller = node.parent.map(|parent| nodes[parent].frame);
        if is_meant[node.frame] && !was_inside {
            outermost.push(node);
            *matches.entry(node.frame).or_default() += node.total;
            if let Some(caller) = caller {
                *callers.entry(caller).or_default() += node.total;
            }
        } else if !is_meant[node.frame] && caller.is_some_and(|caller| is_meant[caller]) {
            *callees.entry(node.frame).or_default() += node.total;
        }
        is_inside.push(was_inside || is_meant[node.frame]);
    }

    let whole = body["total"].as_f64().unwrap_or(0.0);
    let text = |at: usize| frame(&frames[at]["text"]);
    let cost =
        |total| json!({"total": in_unit(total, unit), "share": in_unit(total / whole, "ratio")});
    let mut reply = selection(body, unit);
    reply["type"] = body["type"].clone();
    let mut is_cut = outermost.len() > STACKS;
    for (name, sums) in [("matches", matches), ("callers", callers), ("callees", callees)] {
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by(|a, b| b.1.total_cmp(&a.1));
        is_cut |= sums.len() > call.rows;
        let row = |(at, total)| {
            let mut row = cost(total);
            row["frame"] = json!(text(at));
            row
        };
        reply[name] = sums.into_iter().take(call.rows).map(row).collect();
    }
    outermost.sort_by(|a, b| b.total.total_cmp(&a.total));
    let stack = |node: &&Node| {
        let up = || std::iter::successors(Some(*node), |node| Some(&nodes[node.parent?]));
        let mut path: Vec<_> = up().take(1 + CALLERS_IN_A_STACK).map(|n| text(n.frame)).collect();
        path.extend((up().count() > path.len()).then(|| "…".to_owned()));
        let mut row = cost(node.total);
        row["root_first"] = path.into_iter().rev().collect();
        row
    };
    reply["stacks"] = outermost.iter().take(STACKS).map(stack).collect();
    reply["cut"] = json!(is_cut.then_some("only the costliest rows are shown"));
    if frames.iter().any(|frame| frame["text"] == Flame::OTHER) {
        reply["note"] = json!("the profile's smallest stacks are merged, so these may be too low");
    } else if outermost.is_empty() {
        reply["note"] = json!("no frame matches; see top_functions");
    }
    reply
}
