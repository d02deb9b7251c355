//! Takes a name and a rank from a Python process's command line, and keeps nothing else of it.

/// The most that is read of a command line. What matters comes first.
pub const MAX_BYTES: u64 = 8192;

/// How the code or module that runs a worker pool's processes begins.
const WORKERS: &[&str] =
    &["from multiprocessing.", "from joblib.externals.loky.", "joblib.externals.loky."];

/// The parts of a vLLM or SGLang title that together tell ranks apart. Others follow from these.
const AXES: &[&str] = &["DP", "PP", "PCP", "TP"];

/// What an interpreter was asked to run.
#[derive(Debug, PartialEq, Eq)]
pub enum Program {
    /// A script or module of this name.
    Named(String),
    /// Work for the process that started it.
    Worker,
    /// Unknown, since the process has replaced its command line with a title.
    Titled {
        /// `vllm` in `VLLM::Worker_TP1`. Other titles are free text, and may hold anything.
        family: Option<String>,
        rank: Option<String>,
    },
    /// Code from `-c` or standard input.
    Unnamed,
}

/// Whether an executable of this name is a Python interpreter.
pub fn is_interpreter(name: &str) -> bool {
    ["python", "pypy", "platform-python"].iter().any(|prefix| name.starts_with(prefix))
}

impl Program {
    /// Reads the content of `/proc/PID/cmdline`.
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let (first, rest) = text.split_once('\0').unwrap_or((&text, ""));
        if rest.trim_matches('\0').is_empty() && !first.is_empty() {
            return Self::from_title(first);
        }
        Self::from_arguments(rest.split('\0')).unwrap_or(Self::Unnamed)
    }

    fn from_arguments<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<Self> {
        loop {
            let argument = arguments.next()?;
            let flags = match argument.strip_prefix('-') {
                None => return Self::from_script(argument),
                Some("") => return None,
                Some("-") => return Self::from_script(arguments.next()?),
                Some("-check-hash-based-pycs") => {
                    arguments.next();
                    continue;
                }
                Some(flags) => flags,
            };
            // Flags may be joined, as in `-uWignore`. These four take a value.
            let Some(at) = flags.find(['c', 'm', 'W', 'X']) else { continue };
            let (flag, joined) = flags[at..].split_at(1);
            let value = if joined.is_empty() { arguments.next()? } else { joined };
            match flag {
                "c" | "m" if WORKERS.iter().any(|start| value.starts_with(start)) => {
                    return Some(Self::Worker);
                }
                "c" => return None,
                "m" => return Some(Self::Named(value.to_owned())),
                _ => {}
            }
        }
    }

    fn from_script(path: &str) -> Option<Self> {
        let name = path.rsplit('/').find(|part| !matches!(*part, "" | "." | "__main__.py"))?;
        Some(Self::Named(name.strip_suffix(".py").unwrap_or(name).to_owned()))
    }

    fn from_title(title: &str) -> Self {
        let is_word = |word: &str| {
            (1..=32).contains(&word.len()) && word.bytes().all(|b| b.is_ascii_alphanumeric())
        };
        match title.split_once("::") {
            Some((family, role)) if is_word(family) => {
                Self::Titled { family: Some(family.to_ascii_lowercase()), rank: rank_in(role) }
            }
            _ => Self::Titled { family: None, rank: None },
        }
    }
}

/// `1` for `Worker_TP1`. With several axes it is `DP0_TP1`: a title lacks the sizes for one number.
fn rank_in(role: &str) -> Option<String> {
    let role = role.replace("_MOE_DP", "_");
    let positions: Vec<_> = AXES
        .iter()
        .filter_map(|axis| {
            let index = |part: &str| part.strip_prefix(axis)?.parse::<u32>().ok();
            Some((axis, role.split('_').find_map(index)?))
        })
        .collect();
    match positions[..] {
        [] => None,
        [(_, index)] => Some(index.to_string()),
        _ => {
            let parts = positions.iter().map(|(axis, index)| format!("{axis}{index}"));
            Some(parts.collect::<Vec<_>>().join("_"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &str) -> Program {
        Program::parse((arguments.replace('|', "\0") + "\0").as_bytes())
    }

    #[test]
    fn the_script_or_module_is_found_among_the_interpreters_flags() {
        for (arguments, name) in [
            ("python|/app/train.py|-m|model", "train"),
            ("python3|-u|-X|importtime|-W|ignore|train.py", "train"),
            ("python|-uXfrozen_modules=off|-Wmodule|train.py", "train"),
            ("python|--check-hash-based-pycs|never|--|-odd.py", "-odd"),
            ("python|-m|sglang.launch_server|--api-key|secret", "sglang.launch_server"),
            ("python|-Bumpkg.mod", "pkg.mod"),
            ("/venv/bin/python|/venv/bin/vllm|serve", "vllm"),
            ("python|/srv/tool/__main__.py", "tool"),
        ] {
            assert_eq!(parse(arguments), Program::Named(name.to_owned()), "{arguments}");
        }
    }

    #[test]
    fn code_and_arguments_never_become_a_name() {
        for arguments in ["python|-c|secret()|x.py", "python|-ucsecret", "python|-|secret", ""] {
            assert_eq!(parse(arguments), Program::Unnamed, "{arguments}");
        }
        for title in ["server --key secret|||", "server --host ::1 --key secret"] {
            assert_eq!(parse(title), Program::Titled { family: None, rank: None });
        }
    }

    #[test]
    fn titles_of_inference_servers_give_ranks() {
        for (title, family, rank) in [
            ("VLLM::Worker_TP3|||", "vllm", Some("3")),
            ("VLLM::Worker_TP3_EP3", "vllm", Some("3")),
            ("VLLM::Worker_DP1_PP0_TP2_EP6", "vllm", Some("DP1_PP0_TP2")),
            ("VLLM::EngineCore_DP1", "vllm", Some("1")),
            ("VLLM::APIServer_0", "vllm", None),
            ("sglang::scheduler_ATTN_CP0_MOE_DP1_TP5_EP1", "sglang", Some("5")),
            ("sglang::detokenizer", "sglang", None),
        ] {
            let (family, rank) = (Some(family.to_owned()), rank.map(str::to_owned));
            assert_eq!(parse(title), Program::Titled { family, rank }, "{title}");
        }
    }
}
