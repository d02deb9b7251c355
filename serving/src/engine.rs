//! What differs between the engines.

/// The route that takes a prompt of token ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// `/generate`. The gateways before these engines take only text on `/v1/completions`.
    Generate,
    /// `/v1/completions`.
    Completions,
}

/// A serving engine.
#[derive(Debug, PartialEq, Eq)]
pub struct Engine {
    /// Its name as an option's value.
    pub id: &'static str,
    /// Its name as its makers write it.
    pub name: &'static str,
    pub(crate) dialect: Dialect,
    /// The route that answers 200 once it serves.
    pub(crate) ready_route: &'static str,
    /// The routes, on the control port, of which one may give its settings.
    pub(crate) settings_routes: &'static [&'static str],
    /// How far the control port lies above the serving port.
    pub(crate) control_offset: u16,
    /// The fields of `/start_profile` that it takes. TensorRT-LLM refuses any other.
    pub(crate) start_fields: &'static [&'static str],
    /// What to do when it has no `/start_profile`.
    pub(crate) to_enable: &'static str,
}

const SGLANG_FIELDS: [&str; 5] =
    ["output_dir", "num_steps", "activities", "with_stack", "record_shapes"];

pub(crate) const SGLANG: Engine = Engine {
    id: "sglang",
    name: "SGLang",
    dialect: Dialect::Generate,
    ready_route: "/health",
    settings_routes: &["/server_info", "/get_server_info"],
    control_offset: 0,
    start_fields: &SGLANG_FIELDS,
    to_enable: "give the URL of the server itself, and not that of a router before it",
};

pub(crate) const VLLM: Engine = Engine {
    id: "vllm",
    name: "vLLM",
    dialect: Dialect::Completions,
    ready_route: "/health",
    settings_routes: &[],
    control_offset: 0,
    start_fields: &[],
    to_enable: "restart it with --profiler-config '{\"profiler\": \"torch\", \"torch_profiler_dir\": \
                \"/tmp/traces\"}', or with VLLM_TORCH_PROFILER_DIR set if it lacks that option",
};

pub(crate) const TENSORRT_LLM: Engine = Engine {
    id: "tensorrt-llm",
    name: "TensorRT-LLM",
    dialect: Dialect::Completions,
    ready_route: "/health",
    settings_routes: &[],
    control_offset: 0,
    start_fields: &["output_dir", "num_steps", "activities"],
    to_enable: "use a release of trtllm-serve that has this route, with the PyTorch backend",
};

pub(crate) const TOKENSPEED: Engine = Engine {
    id: "tokenspeed",
    name: "TokenSpeed",
    dialect: Dialect::Generate,
    ready_route: "/readiness",
    settings_routes: &["/get_server_info"],
    control_offset: 1,
    start_fields: &SGLANG_FIELDS,
    to_enable: "give the address of its control server with --control-url",
};

/// Every engine that can be driven.
pub const ENGINES: [&Engine; 4] = [&SGLANG, &VLLM, &TENSORRT_LLM, &TOKENSPEED];

impl Engine {
    /// Whether a request picks the folder of its traces. Otherwise its own settings do.
    pub(crate) fn takes_folder(&self) -> bool {
        self.start_fields.contains(&"output_dir")
    }

    /// Whether its profiler ends by itself after a number of steps.
    pub(crate) fn stops_itself(&self) -> bool {
        self.start_fields.contains(&"num_steps")
    }
}
