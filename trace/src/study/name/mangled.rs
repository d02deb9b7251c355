//! Names that the profiler left mangled, as it does when its demangler is older than the compiler.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// Back-references let a short symbol expand exponentially.
const LONGEST: usize = 8192;

/// How binutils, and so the agent and PyTorch, write the casts of integer literals.
const LITERALS: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}

/// A mangled function's name and template arguments.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") || symbol.len() > LONGEST {
        return None;
    }
    // ROCm names a kernel by its descriptor.
    let symbol = Symbol::new(symbol.strip_suffix(".kd").unwrap_or(symbol)).ok()?;
    let mut name = Bounded(String::new());
    let options = DemangleOptions::new().no_params().no_return_type();
    symbol.structured_demangle(&mut name, &options).ok()?;
    Some(LITERALS.into_iter().fold(name.0, |name, (cast, suffix)| {
        let mut pieces = name.split(cast);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |all, piece| {
            let rest = piece.trim_start_matches(|c: char| c == '-' || c.is_ascii_digit());
            match &piece[..piece.len() - rest.len()] {
                "" => all + cast + rest,
                digits => all + digits + suffix + rest,
            }
        })
    }))
}

/// The path of a function that cannot be demangled, with the first class among its template
/// arguments. Identifiers stand in any symbol in the clear, each after its length.
pub(super) fn outline(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("_Z")?.trim_start_matches(['N', 'L']);
    let path = identifiers(&mut rest)?;
    let class = rest.find('N').and_then(|at| {
        let nested = &rest[at + 1..];
        // `S_` or `S0_` stands for a namespace that has been named before.
        let known = nested.strip_prefix('S').and_then(|text| text.split_once('_'));
        identifiers(&mut known.map_or(nested, |(_, after)| after))
    });
    let whole = class.map(|class| format!("{path}<{class}>"));
    Some(whole.filter(|whole| super::Signature::new(whole).wrapped().is_some()).unwrap_or(path))
}

/// Takes the identifiers at the start of a text, as a path.
fn identifiers(text: &mut &str) -> Option<String> {
    let mut path = Vec::new();
    loop {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let length = text[..text.len() - rest.len()].parse().ok();
        let Some((name, rest)) = length.and_then(|length| rest.split_at_checked(length)) else {
            break;
        };
        *text = rest;
        if !name.starts_with("_GLOBAL__N") {
            path.push(name);
        }
    }
    Some(path.join("::")).filter(|path| !path.is_empty() && !path.starts_with("_Z"))
}
