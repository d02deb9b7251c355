//! Turns a symbol into the name that its author wrote.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// Back-references let a short symbol expand exponentially, so names are cut here.
const LONGEST_NAME: usize = 8192;

/// What compilers add when they split or specialise a function.
const CLONE_SUFFIXES: [&str; 8] =
    [".cold", ".isra", ".part", ".constprop", ".lto_priv", ".llvm", ".localalias", ".__uniq"];

/// The symbol of the function that this one is a copy or a part of.
pub fn without_clone_suffix(symbol: &str) -> &str {
    let is_suffix = |rest: &str| {
        CLONE_SUFFIXES
            .iter()
            .filter_map(|suffix| rest.strip_prefix(suffix))
            .any(|end| end.is_empty() || end.starts_with('.'))
    };
    symbol
        .match_indices('.')
        .find(|(at, _)| is_suffix(&symbol[*at..]))
        .map_or(symbol, |(at, _)| &symbol[..at])
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = LONGEST_NAME.saturating_sub(self.0.len());
        self.0.push_str(&text[..text.floor_char_boundary(room)]);
        if text.len() > room { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Writes `(unsigned long)3` as `3ul`, as binutils and so PyTorch's traces do.
fn with_literal_suffixes(mut name: String) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long)", "ul"),
        ("(long long)", "ll"),
        ("(unsigned long long)", "ull"),
    ];
    for (cast, suffix) in SUFFIXES {
        let mut from = 0;
        while let Some(at) = name[from..].find(cast).map(|at| from + at) {
            from = at + cast.len();
            let digits = name[from..].find(|c: char| c != '-' && !c.is_ascii_digit()).unwrap_or(0);
            if digits > 0 {
                name.insert_str(from + digits, suffix);
                name.replace_range(at..from, "");
                from = at;
            }
        }
    }
    name
}

/// A C++ or Rust name without its parameters. Any other symbol is returned as it is.
pub fn demangle(symbol: &str) -> String {
    let symbol = without_clone_suffix(symbol);
    // A version, as in `pthread_cond_wait@@GLIBC_2.3.2`.
    let symbol = symbol.split_once('@').map_or(symbol, |(name, _)| name);
    let mut name = Bounded(String::new());
    // Old Rust symbols are C++ symbols that end in a hash.
    let is_rust =
        symbol.starts_with("_R") || symbol.rfind("17h").is_some_and(|at| symbol.len() - at == 20);
    let written = if is_rust && let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        write!(name, "{rust:#}")
    } else if symbol.starts_with("_Z")
        && let Ok(parsed) = cpp_demangle::Symbol::new(symbol)
    {
        parsed.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type())
    } else {
        name.write_str(symbol)
    };
    match written {
        Ok(()) => with_literal_suffixes(name.0),
        Err(_) if name.0.len() + 4 >= LONGEST_NAME => name.0 + "…",
        Err(_) => symbol[..symbol.floor_char_boundary(LONGEST_NAME)].to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected names are those of `c++filt -p`.
    #[test]
    fn names_lose_their_mangling_and_parameters() {
        for (symbol, name) in [
            ("_Z5saxpyIfEviT_PKS0_PS0_", "saxpy<float>"),
            ("_ZN2at6native5addmmERKNS_6TensorES3_.cold", "at::native::addmm"),
            ("_Z4fillILm3ELln2EPFvlEEvv", "fill<3ul, -2l, void (*)(long)>"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("gc_collect_main.lto_priv.0.cold", "gc_collect_main"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("main.partition", "main.partition"),
            ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
            ("f", "f"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn a_symbol_that_expands_exponentially_is_cut() {
        let doublings = ('0'..='9')
            .chain('A'..='T')
            .fold(String::new(), |all, n| all + &format!("S0_IS{n}_S{n}_E"));
        let name = demangle(&format!("_Z1fI1pIiiE{}Evv", &doublings["S0_IS0_S0_E".len()..]));
        assert!(
            name.starts_with("f<p<int, int>, p<p<int, int>, p<int, int> >") && name.ends_with('…'),
            "{name}"
        );
        assert!(name.len() < LONGEST_NAME + 4);
    }
}
