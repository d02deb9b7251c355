//! The tools. Every request to a model repeats these words, so they are few.

use super::{Argument, Form, Shape, Tool, charts, listings, profiles, stacks, traces};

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

/// The tools for profiles and regressions.
pub static TOOLS: [Tool; 8] = [
    Tool {
        name: "list_labels",
        description: "Lists the services, hosts, versions and other labels, and the profile types \
                      that have data.",
        arguments: &[QUERY, FROM, TO, text("name", "Only this label, such as service"), LIMIT],
        route: "labels",
        prepare: |_| {},
        shape: Shape::Json(listings::labels),
    },
    Tool {
        name: "top_functions",
        description: "The costliest functions and kernels. self is without callees, total with.",
        arguments: &[TYPE, QUERY, FROM, TO, BY, argument("sort", SORTS, "Default self"), LIMIT],
        route: "top",
        prepare: profiles::prepare_top,
        shape: Shape::Json(profiles::top),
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
        shape: Shape::Json(profiles::diff),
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
        shape: Shape::Json(stacks::stacks),
    },
    Tool {
        name: "series",
        description: "A profile type's sum in each step of time. Null is no data. The first and \
                      last step may be partial.",
        arguments: &[TYPE, QUERY, FROM, TO, GROUP_BY, LIMIT],
        route: "series",
        prepare: charts::prepare,
        shape: Shape::Json(charts::series),
    },
    Tool {
        name: "gpu_metrics",
        description: "GPU use, memory, power, clocks, heat and throttling. Name metrics to see \
                      them over time.",
        arguments: &[QUERY, FROM, TO, text("metrics", "Names, joined by commas"), GROUP_BY, LIMIT],
        route: "gpu-metrics",
        prepare: charts::prepare,
        shape: Shape::Json(charts::metrics),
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
        shape: Shape::Json(listings::regressions),
    },
    Tool {
        name: "read_regression",
        description: "One regression's causes and evidence, and the two sides to diff.",
        arguments: &[argument("id", Form::RequiredText, "From list_regressions")],
        route: "regressions",
        prepare: |_| {},
        shape: Shape::Json(listings::regression),
    },
];

const PART: Argument = text("part", "One of the reply's parts; default the findings and totals");
const TRACE: Argument =
    text("trace", "One of the reply's traces, of several ranks; default the first");

/// The tools for stored traces.
pub static TRACE_TOOLS: [Tool; 2] = [
    Tool {
        name: "list_traces",
        description: "The traces that were uploaded to the server, latest first.",
        arguments: &[QUERY, LIMIT],
        route: "traces",
        prepare: traces::prepare_list,
        shape: Shape::Json(traces::list),
    },
    Tool {
        name: "read_trace",
        description: "The report on an uploaded trace: its findings, or one part in detail.",
        arguments: &[argument("id", Form::RequiredText, "From list_traces"), PART, TRACE, LIMIT],
        route: "traces",
        prepare: traces::prepare_read,
        shape: Shape::Report,
    },
];

/// The tool for traces on the caller's machine. The caller analyses its [`parameters`](super::Call::parameters).
pub static ANALYZE_TRACE: Tool = Tool {
    name: "analyze_trace",
    description: "Analyses a torch.profiler, Ascend or token trace, a folder of ranks, or a PyTorch \
                  memory snapshot on this machine, with no server. Gives findings ranked by cost, \
                  or one part of the report in detail.",
    arguments: &[
        argument("path", Form::RequiredText, "The absolute path of a file or folder"),
        text("baseline", "An earlier run's path, to say what changed"),
        text("mapping", "An eager trace's path, for the Python lines of a graph-mode trace"),
        PART,
        TRACE,
        LIMIT,
    ],
    route: "",
    prepare: |_| {},
    shape: Shape::Report,
};

/// The tool of a model that sums up one report.
pub static READ_REPORT: Tool = Tool {
    name: "read_report",
    description: "The report's findings, or one part in detail.",
    arguments: &[PART, TRACE, LIMIT],
    route: "",
    prepare: |_| {},
    shape: Shape::Report,
};
