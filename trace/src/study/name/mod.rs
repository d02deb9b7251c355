//! Kernels' names, cut to what tells them apart.

mod mangled;
mod wrappers;

/// The most characters in a short name.
const LONGEST: usize = 80;
const ANONYMOUS: &str = "(anonymous namespace)::";

/// A kernel's name for display: no return type, namespace or parameters, and for a generic
/// launcher the functor that it runs. Any other text is only cut to length.
pub fn short_name(name: &str) -> String {
    Signature::new(name).short()
}

/// A kernel's name as the agent gives it: demangled, with no return type or parameters.
pub fn function_name(name: &str) -> String {
    match mangled::demangle(name) {
        Some(function) => function,
        None => declarator(name).unwrap_or(name).to_owned(),
    }
}

/// The parts of a kernel's name.
#[derive(Debug, Default)]
pub(super) struct Signature {
    pub namespace: String,
    /// The function's own name, or the whole text where it is not C++.
    pub function: String,
    /// The template arguments, without their outer brackets.
    pub arguments: String,
}

impl Signature {
    pub fn new(name: &str) -> Self {
        let demangled = mangled::demangle(name).or_else(|| mangled::outline(name));
        let Some(text) = demangled.as_deref().or_else(|| declarator(name)) else {
            return Self { function: name.to_owned(), ..Self::default() };
        };
        let text = text.replace(ANONYMOUS, "");
        let (path, arguments) = text.split_once('<').unwrap_or((&text, ""));
        let (namespace, function) = path.rsplit_once("::").unwrap_or(("", path));
        Self {
            namespace: namespace.to_owned(),
            function: function.to_owned(),
            arguments: arguments.strip_suffix('>').unwrap_or(arguments).trim().to_owned(),
        }
    }

    /// The template argument at a position.
    pub fn argument(&self, position: usize) -> Option<&str> {
        let text = &self.arguments;
        let commas = outermost(text).filter(|(_, c)| *c == ',').map(|(at, _)| at);
        let mut start = 0;
        let mut all = commas.chain([text.len()]).map(|end| {
            let argument = &text[start..end];
            start = end + 1;
            argument.trim()
        });
        all.nth(position)
    }

    pub fn short(&self) -> String {
        let function = &self.function;
        let name = if let Some(wrapped) = self.wrapped() {
            wrapped.to_string()
        } else if function.starts_with("Cijk_") {
            tensile(function)
        } else {
            // A function that is just called `kernel` is known by its namespace.
            let scope = (self.namespace.rsplit("::").next())
                .filter(|scope| !scope.is_empty() && function.eq_ignore_ascii_case("kernel"));
            let name = scope.map_or(function.clone(), |scope| format!("{scope}::{function}"));
            self.with_arguments(name)
        };
        match name.char_indices().nth(LONGEST) {
            Some(_) => name.chars().take(LONGEST - 1).chain(['…']).collect(),
            None => name,
        }
    }

    /// Adds as many leading template arguments as can be taken in at a glance.
    fn with_arguments(&self, name: String) -> String {
        const ROOM: usize = 32;
        if self.arguments.is_empty() {
            return name;
        }
        let mut shown = Vec::new();
        let mut length = 0;
        for argument in (0..ROOM).map_while(|position| self.argument(position)) {
            // An enumerator is written `(Type)1`.
            let bare = argument.rsplit([':', ')']).next().unwrap_or(argument);
            length += bare.len() + 2;
            if length > ROOM || argument.contains('<') || bare.is_empty() {
                shown.push("…");
                break;
            }
            shown.push(bare);
        }
        if shown == ["…"] { name } else { format!("{name}<{}>", shown.join(", ")) }
    }
}

/// Tensile spells out every tuning parameter. The layout, types and macro tile say enough.
fn tensile(name: &str) -> String {
    let Some(tile) = name.split('_').position(|part| part.starts_with("MT")) else {
        return name.to_owned();
    };
    let parts = name.split('_').take(tile + 1).enumerate();
    let kept = parts.filter(|(at, _)| *at < 4 || *at == tile).map(|(_, part)| part);
    kept.collect::<Vec<_>>().join("_")
}

/// The characters that lie in no bracket, opening brackets included. Within round brackets,
/// `<` and `>` may be comparisons.
fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut round, mut angle) = (0_usize, 0_usize);
    text.char_indices().filter(move |(_, c)| {
        let outside = round == 0 && angle == 0;
        match c {
            '(' => round += 1,
            ')' => round = round.saturating_sub(1),
            '<' if round == 0 => angle += 1,
            '>' if round == 0 => angle = angle.saturating_sub(1),
            _ => {}
        }
        outside
    })
}

/// What stands between a C++ function's return type and its parameters.
fn declarator(text: &str) -> Option<&str> {
    let (mut start, mut end) = (0, text.len());
    for (at, c) in outermost(text) {
        if c == ' ' {
            start = at + 1;
        } else if c == '(' && !text[at..].starts_with(ANONYMOUS) {
            end = at;
            break;
        }
    }
    // A kernel returns nothing, so other words before a space are prose, as in `Memcpy DtoH`.
    let returned = &text[..start];
    let is_cpp = returned.is_empty() || returned == "void " || returned.contains("::");
    Some(&text[start..end]).filter(|name| is_cpp && !name.is_empty() && !name.starts_with('<'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_what_tells_a_kernel_apart() {
        for (name, short) in [
            ("void ns::saxpy<c10::Half, (ns::Mode)1>(float*, int)", "saxpy<Half, 1>"),
            ("std::enable_if<((8)>(0)), void>::type ns::norm<float>(float*)", "norm<float>"),
            ("void (anonymous namespace)::scale(float*)", "scale"),
            ("void gemvx::kernel<Params<int, 3> >(int)", "gemvx::kernel"),
            ("void cut_off<float, ns::Tra", "cut_off<float, Tra>"),
            ("_Z5saxpyIfEviT_PKS0_PS0_", "saxpy<float>"),
            ("_ZN2ns5twiceIQQQ", "twice"),
            ("void cutlass::Kernel2<cutlass_80_sgemm_tn>(Params)", "cutlass_80_sgemm_tn"),
            (
                "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, \
                 float, float, at::native::binary_internal::MulFunctor<float> >, std::array<char*, 3ul> >(int)",
                "MulFunctor<float> [vectorized_elementwise]",
            ),
            (
                "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl<at::native::\
                 neg_kernel_cuda(at::Iterator&, long)::{lambda(c10::Half)#1}>(int)::{lambda(int)#1}>(int)",
                "neg_kernel_cuda<Half> [elementwise]",
            ),
            ("Cijk_Alik_Bljk_BBS_BH_UserArgs_MT64x32x8_MI16_SN", "Cijk_Alik_Bljk_BBS_MT64x32x8"),
            ("Memcpy DtoH (Device -> Pinned)", "Memcpy DtoH (Device -> Pinned)"),
            ("<b>bold</b>", "<b>bold</b>"),
            ("", ""),
        ] {
            assert_eq!(short_name(name), short);
        }
        assert_eq!(short_name(&"é".repeat(500)), "é".repeat(79) + "…");
    }

    /// The expected names are those of `c++filt -p`.
    #[test]
    fn a_function_has_one_name_whether_or_not_the_trace_demangled_it() {
        for (mangled, demangled, name) in [
            ("_Z4fillILm3EEvPf", "void fill<3ul>(float*)", "fill<3ul>"),
            (
                "_ZN12_GLOBAL__N_15scaleEPf",
                "(anonymous namespace)::scale(float*)",
                "(anonymous namespace)::scale",
            ),
        ] {
            assert_eq!([function_name(mangled), function_name(demangled)], [name, name]);
        }
    }
}
