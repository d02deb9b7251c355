//! Finds out which engine answers at an address, and what it serves. It only reads.

use serde_json::Value;

use crate::endpoint::Endpoint;
use crate::engine::{SGLANG, TENSORRT_LLM, TOKENSPEED, VLLM};
use crate::{Address, Engine, Error};

/// A server that is ready.
#[derive(Clone)]
pub(crate) struct Server {
    pub engine: &'static Engine,
    /// Where prompts go.
    pub serving: Endpoint,
    /// Where its profiler's routes are.
    pub control: Endpoint,
    pub model: Option<String>,
    /// The most tokens of a prompt and its answer together.
    pub context: Option<u32>,
    /// How many traces it writes, if it says.
    pub ranks: Option<usize>,
}

/// What a route gives, or none if there is no such route.
fn ask(endpoint: &Endpoint, route: &str) -> Result<Option<Value>, Error> {
    let reply = endpoint.get(route)?;
    if reply.status == 503 {
        return Err(Error::NotReady(endpoint.address.to_string()));
    }
    // A web app answers every path with its page.
    let is_page = reply.text.trim_start().starts_with('<');
    Ok((reply.is_success() && !is_page).then(|| reply.json()))
}

fn recognise(serving: &Endpoint, models: &Value) -> Result<&'static Engine, Error> {
    // vLLM has this route too, in its development mode.
    let settings = ask(serving, "/server_info")?.unwrap_or_default();
    if settings.is_object() && settings.get("vllm_config").is_none() {
        return Ok(&SGLANG);
    }
    if ask(serving, TOKENSPEED.ready_route)?.is_some() {
        return Ok(&TOKENSPEED);
    }
    match models["data"][0]["owned_by"].as_str() {
        Some("sglang") => Ok(&SGLANG),
        Some("tensorrt_llm") => Ok(&TENSORRT_LLM),
        _ if models["data"].is_array() => Ok(&VLLM),
        _ => Err(Error::UnknownEngine(serving.address.to_string())),
    }
}

/// TokenSpeed's settings pass through protobuf, which makes each number a float or a text.
fn whole(value: &Value) -> Option<u32> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    text.strip_suffix(".0").unwrap_or(&text).parse().ok().filter(|number| *number > 0)
}

fn ranks(settings: &Value) -> Option<usize> {
    let size = |key: &str| whole(&settings[key]);
    // With data-parallel attention, the replicas are a split of the tensor-parallel ranks.
    let replicas = size("dp_size").filter(|_| settings["enable_dp_attention"] != true);
    let of_sglang = || {
        size("tp_size")?
            .checked_mul(size("pp_size").unwrap_or(1))?
            .checked_mul(replicas.unwrap_or(1))
    };
    size("world_size").or_else(of_sglang)?.try_into().ok()
}

impl Server {
    pub fn find(
        serving: Endpoint,
        named: Option<&'static Engine>,
        control: Option<Address>,
    ) -> Result<Self, Error> {
        let models = ask(&serving, "/v1/models")?.unwrap_or_default();
        let engine = named.map_or_else(|| recognise(&serving, &models), Ok)?;
        ask(&serving, engine.ready_route)?;
        let beside = || serving.address.ports_above(engine.control_offset);
        let control = serving.at(control.unwrap_or_else(beside));
        let mut settings = None;
        for route in engine.settings_routes {
            if settings.is_none() {
                settings = ask(&control, route).map_err(|error| match error {
                    Error::Unreachable { url, cause } if engine.control_offset > 0 => {
                        let cause =
                            format!("{cause} (for another control port, give --control-url)");
                        Error::Unreachable { url, cause }
                    }
                    error => error,
                })?;
            }
        }
        let (settings, model) = (settings.unwrap_or_default(), &models["data"][0]);
        let names = [&model["id"], &settings["served_model_name"], &settings["model_path"]];
        let limits =
            [&model["max_model_len"], &settings["max_model_len"], &settings["max_req_input_len"]];
        Ok(Self {
            engine,
            model: names.into_iter().find_map(Value::as_str).map(str::to_owned),
            context: limits.into_iter().filter_map(whole).min(),
            ranks: ranks(&settings),
            serving,
            control,
        })
    }

    /// Spares the warm-ups where the server's own list of routes shows that it cannot profile.
    pub fn check_profiling(&self) -> Result<(), Error> {
        let description = self.control.get("/openapi.json").map(|reply| reply.json());
        match description.unwrap_or_default()["paths"].as_object() {
            Some(routes) if !routes.contains_key("/start_profile") => Err(self.no_profiling()),
            _ => Ok(()),
        }
    }

    pub fn no_profiling(&self) -> Error {
        Error::NoProfiling { engine: self.engine.name, fix: self.engine.to_enable }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn replicas_count_as_ranks_unless_they_share_the_attention_layers() {
        for (settings, count) in [
            (json!({"tp_size": 4, "pp_size": 2, "dp_size": 2}), Some(16)),
            (json!({"tp_size": 8, "dp_size": 8, "enable_dp_attention": true}), Some(8)),
            (json!({"world_size": 4.0}), Some(4)),
            (json!({"world_size": null}), None),
        ] {
            assert_eq!(ranks(&settings), count, "{settings}");
        }
    }
}
