//! Keeps one process's probes in step with the CUDA libraries that it has mapped.

use std::rc::Rc;

use warpwatch_ebpf::state::launch;

use crate::failure::{Failure, Failures};
use crate::kernel::{Hook, Links, Probes};
use crate::process::{AddressSpace, Library};

/// The libraries that are probed in one process.
#[derive(Default)]
pub struct Probed {
    /// A library with no links is one whose probes were refused.
    libraries: Vec<(Rc<Library>, Vec<Links>)>,
}

impl Probed {
    /// Whether launches are being counted.
    pub fn is_counting(&self) -> bool {
        self.libraries.iter().any(|(_, links)| !links.is_empty())
    }

    /// Whether there are launch calls to count.
    pub fn has_cuda(&self) -> bool {
        !self.libraries.is_empty()
    }

    pub fn library_names(&self) -> impl Iterator<Item = &str> {
        self.libraries.iter().map(|(library, _)| library.module.name.as_str())
    }

    /// Probes what is new, lets go of what is not wanted, and returns the layer at which launches
    /// count: the driver if it is mapped, and otherwise the runtime.
    pub fn update(
        &mut self,
        space: &AddressSpace,
        pid: u32,
        probes: &mut Probes,
        failures: &Failures,
    ) -> u64 {
        let candidates =
            || space.libraries().filter_map(|library| Some((library, library.cuda.as_ref()?)));
        let has_driver = candidates().any(|(_, cuda)| cuda.is_driver);
        let mut before = std::mem::take(&mut self.libraries);
        for (library, cuda) in candidates().filter(|(_, cuda)| cuda.is_driver == has_driver) {
            let is_this = |(known, _): &(Rc<Library>, _)| Rc::ptr_eq(known, library);
            if let Some(at) = before.iter().position(is_this) {
                self.libraries.push(before.swap_remove(at));
            }
            let sites = cuda.sites(&library.module);
            if self.libraries.iter().any(is_this) || sites.launches.is_empty() {
                continue;
            }
            let mut attach = |hook, sites| {
                probes.attach(hook, &library.module.file, sites, pid).inspect_err(|error| {
                    if error.raw_os_error() != Some(libc::ESRCH) {
                        failures.note(Failure::ProbeRefused);
                        let cause = crate::error::root_cause(error);
                        tracing::warn!(
                            "cannot probe {:?} in process {pid}: {cause}",
                            library.module.name
                        );
                    }
                })
            };
            let mut links: Vec<_> = attach(Hook::Launch, &sites.launches).into_iter().collect();
            // Returns first, so that no request is left waiting for a probe that was not there yet.
            if !links.is_empty()
                && return_probes_are_safe(pid)
                && let Ok(returns) = attach(Hook::HandleReturn, &sites.handouts)
            {
                links.push(returns);
                links.extend(attach(Hook::HandleRequest, &sites.handouts));
            }
            self.libraries.push((library.clone(), links));
        }
        if has_driver { launch::DRIVER } else { launch::RUNTIME }
    }
}

/// From Linux 6.11 a return probe makes a system call in the target, which until 6.14 a seccomp
/// filter could answer by killing it. Before 6.10 one breaks a process that has a shadow stack.
fn return_probes_are_safe(pid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    is_safe(&crate::kernel::kernel_release(), &String::from_utf8_lossy(&status))
}

fn is_safe(release: &str, status: &str) -> bool {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version: [u32; 2] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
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
