//! Which of a process's functions are to be probed.

use std::collections::BTreeSet;

use warpwatch_ebpf::call::{action, class};
use warpwatch_profile::ProfileType;

use super::functions::{FUNCTIONS, Function, Meaning, profile_type};
use crate::governor::Target;
use crate::process::AddressSpace;

fn is_needed(function: &Function, types: &BTreeSet<ProfileType>) -> bool {
    let counted =
        [class::LAUNCH, class::COPY, class::ALLOCATION, class::COLLECTIVE].map(profile_type);
    match function.meaning {
        Meaning::NamesKernel | Meaning::AliasesKernel => types.contains(&ProfileType::GpuLaunches),
        Meaning::Counted if function.call.class != class::REPLAY => {
            types.contains(&profile_type(function.call.class))
        }
        // A graph can hold work of any type.
        _ => counted.iter().any(|counted| types.contains(counted)),
    }
}

/// The libraries of a process that have functions for these types, each with its name.
pub fn targets(
    space: &AddressSpace,
    pid: u32,
    types: &BTreeSet<ProfileType>,
) -> Vec<(String, Target)> {
    let candidates =
        || space.libraries().filter_map(|library| Some((&library.module, library.cuda.as_ref()?)));
    let has_driver = candidates().any(|(_, cuda)| cuda.is_driver);
    let may_probe_returns = has_driver && return_probes_are_safe(pid);
    let mut targets: Vec<(String, Target)> = Vec::new();
    for (module, cuda) in candidates() {
        let mut sites = cuda.sites(module, has_driver);
        sites.retain(|site| {
            let function = &FUNCTIONS[site.function];
            is_needed(function, types)
                && (may_probe_returns || function.call.action < action::FOLLOW_EVENT)
        });
        let target = Target { file: cuda.file.clone(), sites };
        if !target.sites.is_empty() && targets.iter().all(|(_, known)| *known != target) {
            targets.push((module.name.clone(), target));
        }
    }
    targets
}

/// From Linux 6.11 a return probe makes a system call in the target, which until 6.14 a seccomp
/// filter could answer by killing it. Before 6.10 one breaks a process that has a shadow stack.
fn return_probes_are_safe(pid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    is_safe(&crate::kernel::kernel_release(), &String::from_utf8_lossy(&status))
}

fn is_safe(release: &str, status: &str) -> bool {
    let [major, minor, _] = crate::kernel::version_numbers(release);
    let version = [major, minor];
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let filtered = field("Seccomp:") != Some("0") && ([6, 11]..[6, 14]).contains(&version);
    let shadowed = field("x86_Thread_features:").is_some_and(|features| features.contains("shstk"))
        && version < [6, 10];
    !filtered && !shadowed
}

#[cfg(test)]
mod tests {
    use super::is_safe;

    #[test]
    fn return_probes_are_avoided_where_they_are_known_to_kill() {
        let (free, filtered) =
            ("Name:\tpython\nSeccomp:\t0\n", "Seccomp:\t2\nSeccomp_filters:\t1\n");
        for (release, safe) in
            [("6.8.0-45-generic", true), ("6.11.0-9", false), ("6.13", false), ("6.14.0", true)]
        {
            assert!(is_safe(release, free));
            assert_eq!(is_safe(release, filtered), safe, "{release}");
        }
        let shadowed = "Seccomp:\t0\nx86_Thread_features:\tshstk \n";
        assert_eq!((is_safe("6.8.0", shadowed), is_safe("7.0.1", shadowed)), (false, true));
    }
}
