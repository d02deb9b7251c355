//! Which libraries' versions are recorded, and how each is found.

use std::collections::BTreeMap;

use super::sites::{Listing, site_of};

/// How to tell that a process uses a library.
enum Sign {
    /// It maps a file whose name is this and a version.
    File(&'static str),
    /// It maps a file from this folder of a package folder.
    Folder(&'static str),
    /// Nothing shows the use of pure Python, so it counts if it is installed.
    Installed,
}

/// The fact's name, the sign of use, and the names of its distributions less any `_cu12` ending.
const LIBRARIES: &[(&str, Sign, &[&str])] = &[
    ("driver", Sign::File("libcuda.so."), &[]),
    ("cuda_runtime", Sign::File("libcudart.so."), &["nvidia_cuda_runtime"]),
    ("cublas", Sign::File("libcublas.so."), &["nvidia_cublas"]),
    ("cudnn", Sign::File("libcudnn.so."), &["nvidia_cudnn"]),
    ("nccl", Sign::File("libnccl.so."), &["nvidia_nccl"]),
    ("tensorrt", Sign::File("libnvinfer.so."), &["tensorrt"]),
    ("torch", Sign::Folder("torch"), &["torch"]),
    ("numpy", Sign::Folder("numpy"), &["numpy"]),
    ("triton", Sign::Folder("triton"), &["triton", "pytorch_triton"]),
    ("jax", Sign::Folder("jaxlib"), &["jax"]),
    ("tensorflow", Sign::Folder("tensorflow"), &["tensorflow", "tensorflow_cpu"]),
    ("accelerate", Sign::Installed, &["accelerate"]),
    ("deepspeed", Sign::Installed, &["deepspeed"]),
    ("flash_attn", Sign::Installed, &["flash_attn"]),
    ("megatron_core", Sign::Installed, &["megatron_core"]),
    ("sglang", Sign::Installed, &["sglang"]),
    ("transformer_engine", Sign::Installed, &["transformer_engine"]),
    ("transformers", Sign::Installed, &["transformers"]),
    ("vllm", Sign::Installed, &["vllm"]),
];

/// The fact that a Python distribution gives the version for.
pub fn package_named(distribution: &str) -> Option<&'static str> {
    let name = match distribution.rsplit_once("_cu") {
        Some((name, cuda)) if cuda.parse::<u8>().is_ok() => name,
        _ => distribution,
    };
    let has_name = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    LIBRARIES.iter().find(|(_, _, names)| has_name(names)).map(|(fact, ..)| *fact)
}

/// Whether text from a file's name can be a version.
pub fn is_version(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".+_!".contains(&byte))
}

/// The version of each library in use, as far as it is known yet.
pub fn versions(
    libraries: &[&str],
    listings: &BTreeMap<String, Listing>,
) -> impl Iterator<Item = (&'static str, String)> {
    let mapped: Vec<_> = libraries
        .iter()
        .filter_map(|path| {
            Some((path.rsplit_once('/')?.1.trim_end_matches(" (deleted)"), site_of(path)))
        })
        .collect();
    LIBRARIES.iter().filter_map(move |(fact, sign, _)| {
        let listed = |site: &str| listings.get(site)?.get();
        let version = match sign {
            Sign::File(prefix) => {
                let (name, place) = mapped.iter().find(|(name, _)| name.starts_with(prefix))?;
                // A wheel's file has only the major version, which would then seem to change.
                let packaged = match place {
                    Some((site, _)) => listed(site)?.get(fact).and_then(Option::as_deref),
                    None => None,
                };
                // `libcuda.so.1` says nothing about the driver.
                let named = Some(&name[prefix.len()..]).filter(|v| is_version(v) && *v != "1");
                packaged.or(named)?
            }
            Sign::Folder(wanted) => {
                let mut places = mapped.iter().filter_map(|(_, place)| *place);
                let (site, _) = places.find(|(_, folder)| folder == wanted)?;
                listed(site)?.get(fact)?.as_deref()?
            }
            Sign::Installed => {
                let all: Vec<_> = listings.values().map(|one| one.get()).collect::<Option<_>>()?;
                let mut installed = all.into_iter().filter_map(|packages| packages.get(fact));
                let first = installed.next()?;
                installed.all(|other| other == first).then_some(first)?.as_deref()?
            }
        };
        Some((*fact, version.to_owned()))
    })
}
