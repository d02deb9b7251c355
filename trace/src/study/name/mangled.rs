//! Names that the profiler left mangled, as it does when its demangler is older than the compiler.

/// A mangled function's name and template arguments.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    // ROCm names a kernel by its descriptor.
    let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
    let name = symbol.starts_with("_Z").then(|| warpwatch_profile::demangle::demangle(symbol))?;
    (!name.starts_with("_Z") && !name.ends_with('…')).then_some(name)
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
