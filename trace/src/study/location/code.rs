//! Tells a model's own code from the layers that only pass its calls on.

use warpwatch_profile::Frame;

use crate::study::Steps;
use crate::timeline::HostKind;

/// Packages that dispatch, compile or launch for their caller, and Python's own. AITER keeps some
/// of its launchers outside its package, in `csrc`.
const PLUMBING: &str = "torch torch_npu triton triton_kernels aiter flashinfer flash_attn \
    flash_attn_interface vllm_flash_attn sgl_kernel deep_gemm deep_ep xformers apex \
    transformer_engine cutlass tvm_ffi einops fbgemm_gpu accelerate numpy tqdm asyncio concurrent \
    multiprocessing importlib csrc";
const PLUMBING_FILES: &str =
    "torch_guard.py contextlib.py functools.py threading.py runpy.py queue.py";

/// Packages whose layers every model shares.
const FRAMEWORKS: &str = "sglang vllm vllm_ascend tensorrt_llm tokenspeed megatron deepspeed \
    transformers diffusers peft";

/// The usual names of the function that a decorator puts around another.
const WRAPPERS: &str = "wrapped wrapped_fn wrapped_func inner inner_fn decorated decorate_context \
    __torch_function__ __torch_dispatch__";

/// What a Python function is to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It defines the model.
    Model,
    /// Any other code of the user's.
    Program,
    /// An engine's or a framework's. It is the place to name only where no model calls it.
    Framework,
    /// Never the place to name.
    Plumbing,
}

impl Role {
    pub fn of(frame: &Frame) -> Self {
        let listed = |list: &str, name: &str| list.split(' ').any(|known| known == name);
        let installed = frame.file.rsplit_once("-packages/").map(|(_, path)| path);
        let path = installed.unwrap_or(&frame.file);
        let (folders, file) = path.rsplit_once('/').unwrap_or(("", path));
        // A source checkout can be anywhere, but `/home/me/torch/train.py` is not one.
        let in_plumbing = folders.split('/').rev().enumerate().any(|(height, folder)| {
            let is_top = folders.len() == folder.len();
            listed(PLUMBING, folder) && (height > 0 || is_top || file.starts_with('_'))
        });
        let in_models = folders.split('/').any(|folder| folder == "models");
        if in_plumbing
            || is_generated(path, file)
            || listed(PLUMBING_FILES, path)
            || (installed.is_none() && path.contains("/lib/python3"))
            || listed(WRAPPERS, &frame.name)
            || frame.name.split('_').any(|word| word == "wrapper")
        {
            Self::Plumbing
        } else if in_models || file.starts_with("pipeline_") {
            Self::Model
        } else if folders.split('/').any(|folder| listed(FRAMEWORKS, folder)) {
            Self::Framework
        } else if frame.name == "forward" || file.starts_with("model") {
            Self::Model
        } else {
            Self::Program
        }
    }
}

/// FX writes `<eval_with_key>.3`, and Inductor names each file `c` and a hash of 51 characters.
fn is_generated(path: &str, file: &str) -> bool {
    let hash = file.strip_prefix('c').and_then(|file| file.strip_suffix(".py"));
    path.starts_with('<')
        || hash
            .is_some_and(|hash| hash.len() == 51 && hash.bytes().all(|b| b.is_ascii_alphanumeric()))
}

/// The class of a module's event, which is named as `nn.Module: Linear_12`.
pub(super) fn module_class(name: &str) -> Option<&str> {
    let instance = name.strip_prefix("nn.Module: ")?;
    let numbered = instance.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
    Some(numbered.map_or(instance, |(class, _)| class))
}

/// Whether a range marks a step or a compiled region. Older traces list those as operators.
pub(super) fn is_marker(name: &str) -> bool {
    let regions = ["## Call Compiled", "Torch-Compiled Region", "PyTorch Profiler"];
    Steps::is_marker(name) || regions.iter().any(|start| name.starts_with(start))
}

/// A host event as a frame. Built-ins and steps have none: their names hold addresses and counts,
/// which would keep equal stacks apart.
pub(super) fn frame(kind: HostKind, name: &str) -> Option<Frame> {
    if kind != HostKind::Python {
        return (!is_marker(name)).then(|| Frame::other(name));
    }
    if let Some(class) = module_class(name) {
        return Some(Frame::other(format!("nn.Module: {class}")));
    }
    let function = name.rsplit_once("): ").and_then(|(place, function)| {
        let (file, line) = place.rsplit_once('(')?;
        Some(Frame::python(function, file, line.parse().unwrap_or(0)))
    });
    function.or_else(|| (!name.starts_with("<built-in")).then(|| Frame::other(name)))
}
