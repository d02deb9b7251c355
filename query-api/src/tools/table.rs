//! The tools. Every request to a model repeats these words, so they are few.

use super::{Argument, Form, Tool, charts, listings, profiles, stacks};

const fn argument(name: &'static str, form: Form, description: &'static str) -> Argument {
    Argument { name, form, description }
}

const fn text(name: &'static str, description: &'static str) -> Argument {
    argument(name, Form::Text, description)
}

const TYPE: Argument = argument("type", Form::ProfileType, "Default cpu");
const QUERY: Argument = text("query", r#"Selector, such as {service="a",rank=~"0|1"}"#);
const FROM: Argument = text("from", "RFC 3339 or now-15m; default now-1h");
const TO: Argument = text("to", "Default now");
const LIMIT: Argument = argument("limit", Form::Rows, "Rows; default 10");
const GROUP_BY: Argument = text("group_by", "A label, such as rank or version");
const BY: Argument = argument("by", Form::OneOf(&["function", "line"]), "Default function");
const SORTS: Form = Form::OneOf(&["self", "total"]);

/// Every tool.
pub static TOOLS: [Tool; 8] = [
    Tool {
        name: "list_labels",
        description: "Lists the services, hosts, versions and other labels, and the profile types \
                      that have data.",
        arguments: &[QUERY, FROM, TO, text("name", "Only this label, such as service"), LIMIT],
        route: "labels",
        prepare: |_| {},
        shape: listings::labels,
    },
    Tool {
        name: "top_functions",
        description: "The costliest functions and kernels. self is without callees, total with.",
        arguments: &[TYPE, QUERY, FROM, TO, BY, argument("sort", SORTS, "Default self"), LIMIT],
        route: "top",
        prepare: profiles::prepare_top,
        shape: profiles::top,
    },
    Tool {
        name: "diff",
        description: "The functions and kernels that grew or shrank against a baseline. With no \
                      baseline range, that is the same range if the selectors differ, else the one \
                      before.",
        arguments: &[
            TYPE,
            QUERY,
            FROM,
            TO,
            text("baseline_query", "Default query"),
            text("baseline_from", "The baseline's start"),
            text("baseline_to", "Its end"),
            argument(
                "normalize",
                Form::OneOf(&["total", "second", "none"]),
                "Compare shares (default), cost per second of a process, or sums",
            ),
            BY,
            argument("sort", SORTS, "Default total"),
            LIMIT,
        ],
        route: "diff",
        prepare: profiles::prepare_diff,
        shape: profiles::diff,
    },
    Tool {
        name: "stacks",
        description: "One function's callers, callees and costliest stacks.",
        arguments: &[
            argument("function", Form::RequiredText, "Its name, or a part of its frame"),
            TYPE,
            QUERY,
            FROM,
            TO,
            LIMIT,
        ],
        route: "profile",
        prepare: stacks::prepare,
        shape: stacks::stacks,
    },
    Tool {
        name: "series",
        description: "A profile type's sum in each step of time. Null is no data. The first and \
                      last step may be partial.",
        arguments: &[TYPE, QUERY, FROM, TO, GROUP_BY, LIMIT],
        route: "series",
        prepare: charts::prepare,
        shape: charts::series,
    },
    Tool {
        name: "gpu_metrics",
        description: "GPU use, memory, power, clocks, heat and throttling. Name metrics to see \
                      them over time.",
        arguments: &[QUERY, FROM, TO, text("metrics", "Names, joined by commas"), GROUP_BY, LIMIT],
        route: "gpu-metrics",
        prepare: charts::prepare,
        shape: charts::metrics,
    },
    Tool {
        name: "list_regressions",
        description: "The regressions that were detected, costliest first.",
        arguments: &[
            argument(
                "state",
                Form::OneOf(&["open", "acknowledged", "muted", "resolved"]),
                "Default all",
            ),
            text("service", "Default all"),
            LIMIT,
        ],
        route: "regressions",
        prepare: |_| {},
        shape: listings::regressions,
    },
    Tool {
        name: "read_regression",
        description: "One regression's causes and evidence, and the two sides to diff.",
        arguments: &[argument("id", Form::RequiredText, "From list_regressions")],
        route: "regressions",
        prepare: |_| {},
        shape: listings::regression,
    },
];
