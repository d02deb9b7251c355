//! Kernels on which sampling can hang the machine.
//!
//! From 5.19, with hardened usercopy, reading user memory from a timer takes `vmap_area_lock`, and
//! deadlocks if the timer interrupted its holder. Commit d319f344561d fixed that in 6.4, 6.3.10
//! and 6.1.36.

use crate::Error;

/// The first three numbers of a version such as `6.1.0-59-amd64`.
pub fn version_numbers(version: &str) -> [u32; 3] {
    let mut numbers =
        version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

/// Debian and Ubuntu name every release `.0`, and give the upstream one elsewhere.
fn upstream_version(release: &str, build: &str, ubuntu_signature: &str) -> [u32; 3] {
    let of_debian = build.split_once("Debian ").map(|(_, version)| version);
    version_numbers(
        of_debian.or_else(|| ubuntu_signature.split_whitespace().nth(2)).unwrap_or(release),
    )
}

fn can_deadlock(version: [u32; 3]) -> bool {
    ([5, 19, 0]..[6, 1, 36]).contains(&version) || ([6, 2, 0]..[6, 3, 10]).contains(&version)
}

/// Fails on a kernel that is known to be at risk.
pub fn check() -> Result<(), Error> {
    let (release, signature) =
        (super::kernel_release(), std::fs::read_to_string("/proc/version_signature"));
    let build = rustix::system::uname().version().to_string_lossy().into_owned();
    let at_risk = can_deadlock(upstream_version(&release, &build, &signature.unwrap_or_default()));
    if at_risk { Err(Error::HazardousKernel(release)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_judged_by_its_upstream_version() {
        for (release, build, signature, at_risk) in [
            (
                "6.1.0-59-cloud-amd64",
                "#1 SMP PREEMPT_DYNAMIC Debian 6.1.170-1 (2026-01-01)",
                "",
                false,
            ),
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", "", true),
            ("6.2.0-39-generic", "#40-Ubuntu SMP", "Ubuntu 6.2.0-39.40-generic 6.2.16", true),
            (
                "5.15.0-130-generic",
                "#140-Ubuntu SMP",
                "Ubuntu 5.15.0-130.140-generic 5.15.168",
                false,
            ),
            ("6.1.25-37.47.amzn2023.x86_64", "#1 SMP", "", true),
            ("6.1.36", "#1 SMP", "", false),
            ("6.8.0", "#1 SMP", "", false),
        ] {
            assert_eq!(
                can_deadlock(upstream_version(release, build, signature)),
                at_risk,
                "{release}"
            );
        }
    }
}
