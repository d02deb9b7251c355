//! Generic kernels, whose own name says nothing of the work that their template argument does.

use std::fmt;

use super::Signature;

/// Entry points that only call their argument: those of CUTLASS, Composable Kernel and rocPRIM.
const ENTRIES: [(&str, &str); 6] = [
    ("cutlass", "Kernel"),
    ("cutlass", "Kernel2"),
    ("cutlass", "device_kernel"),
    ("ck_tile", "kentry"),
    ("rocprim", "trampoline_kernel"),
    ("flash", "device_kernel"),
];

/// Parts of the names of PyTorch's and Apex's loops over tensors.
const LOOPS: [&str; 3] = ["elementwise_kernel", "elementwise_grid_stride", "multi_tensor_apply"];

/// How the names begin of templates that stand between a wrapper and its functor.
const ADAPTERS: &str = "gpu_kernel_impl gpu_index_kernel AUnaryFunctor BUnaryFunctor BinaryFunctor \
    ReduceOp func_wrapper_t TensorListMetadata TensorListScalarListMetadata FusedOptimizerTensorList \
    type_specialized_ apply enable_sm default_config wrapped_ target_arch OpaqueType";

/// Element types.
const TYPES: &str = "float double Half BFloat16 Float8_e4m3fn Float8_e4m3fnuz Float8_e5m2 long int \
    short bool complex";
const KEYWORDS: &str = "true false unsigned signed const char void";

/// What a generic kernel runs.
pub(in crate::study) struct Wrapped<'a> {
    /// The functor with its namespace.
    pub path: &'a str,
    pub functor: &'a str,
    /// The loop that applies it, where it is applied element by element.
    pub looped_by: Option<&'a str>,
    element: Option<&'a str>,
}

impl Signature {
    /// The functor, if this is a generic kernel.
    pub(in crate::study) fn wrapped(&self) -> Option<Wrapped<'_>> {
        let function = self.function.as_str();
        let is_loop = LOOPS.iter().any(|part| function.contains(part))
            || (function == "reduce_kernel" && self.namespace == "at::native");
        let is_entry = (ENTRIES.iter())
            .any(|(library, entry)| function == *entry && self.namespace.starts_with(library));
        if !is_loop && !is_entry {
            return None;
        }
        let (path, rest) = paths(&self.arguments).find(|(path, _)| {
            let name = last(path);
            name.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && !ADAPTERS.split(' ').any(|adapter| name.starts_with(adapter))
                && !TYPES.split(' ').chain(KEYWORDS.split(' ')).any(|word| name == word)
        })?;
        Some(Wrapped {
            path,
            functor: last(path),
            looped_by: is_loop.then_some(function),
            element: element_type(rest).filter(|_| is_loop),
        })
    }
}

impl fmt::Display for Wrapped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.functor)?;
        if let Some(element) = self.element {
            write!(f, "<{element}>")?;
        }
        self.looped_by.map_or(Ok(()), |function| {
            write!(f, " [{}]", function.split("_kernel").next().unwrap_or(function))
        })
    }
}

fn last(path: &str) -> &str {
    path.rsplit(':').next().unwrap_or(path)
}

/// Each qualified name in a text, with what follows it.
fn paths(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    let in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    std::iter::from_fn(move || {
        let from = &text[text.find(in_path)?..];
        let (path, rest) = from.split_at(from.find(|c| !in_path(c)).unwrap_or(from.len()));
        text = rest;
        Some((path, rest))
    })
}

/// The type that a functor works on: its own first argument, or else its lambda's last parameter.
fn element_type(after_functor: &str) -> Option<&str> {
    let (path, _) = if let Some(arguments) = after_functor.strip_prefix('<') {
        paths(arguments).next()?
    } else {
        let mut lambdas = after_functor.split("{lambda(").skip(1);
        paths(lambdas.find(|text| !text.starts_with(')'))?.split(')').next()?).last()?
    };
    TYPES.split(' ').find(|known| *known == last(path))
}
