//! What the names of a process's cgroups say about who started it.

/// Services that run other people's programs, and so say nothing about them.
const HOSTING_SERVICES: &[&str] = &[
    "atd",
    "containerd",
    "crio",
    "cron",
    "crond",
    "docker",
    "getty",
    "kubelet",
    "serial-getty",
    "slurmd",
    "ssh",
    "sshd",
    "user",
];

/// Where a process runs.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The runtime's id of the innermost container.
    pub container: Option<String>,
    pub pod_uid: Option<String>,
    pub slurm_job: Option<String>,
    /// The systemd service, without its instance or ending.
    pub service: Option<String>,
}

impl Placement {
    /// Reads the process's path in each hierarchy. With cgroup v1 each may tell only a part.
    pub fn of<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut found = Self::default();
        for path in paths {
            let names = || path.rsplit('/');
            found.container = found.container.or_else(|| names().find_map(container));
            found.pod_uid = found.pod_uid.or_else(|| names().find_map(pod_uid));
            if path.contains("slurm") {
                found.slurm_job = found.slurm_job.or_else(|| names().find_map(slurm_job));
            }
            found.service = found.service.or_else(|| service(path));
        }
        found
    }
}

/// The id alone with the cgroupfs driver; `docker-ID.scope` and the like with systemd's.
fn container(name: &str) -> Option<String> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    // Podman and CRI-O name the cgroup of a container's monitor after the container.
    (id.len() == 64 && is_hex(id) && !name.contains("conmon")).then(|| id.to_owned())
}

/// `podUID` with the cgroupfs driver. With systemd's, `kubepods-QOS-podUID.slice` has `_` for `-`.
fn pod_uid(name: &str) -> Option<String> {
    let uid = name.rsplit_once("pod")?.1.split('.').next()?.replace('_', "-");
    let digits = uid.replace('-', "");
    (digits.len() == 32 && is_hex(&digits)).then_some(uid)
}

fn slurm_job(name: &str) -> Option<String> {
    name.strip_prefix("job_").filter(|id| id.parse::<u32>().is_ok()).map(str::to_owned)
}

fn service(path: &str) -> Option<String> {
    // The innermost unit decides. A scope is a login session or a container.
    let mut units = path.rsplit('/').filter_map(|name| name.rsplit_once('.'));
    let (unit, kind) = units.find(|(_, kind)| matches!(*kind, "service" | "scope"))?;
    let name = unit.split('@').next()?;
    // systemd-run makes up names such as `run-u41` and `run-r3f0c…`.
    let made_up = name
        .strip_prefix("run-")
        .is_some_and(|rest| rest.starts_with(['u', 'r', 'p']) && rest[1..].split("-i").all(is_hex));
    (kind == "service" && !made_up && !HOSTING_SERVICES.contains(&name)).then(|| name.to_owned())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f9b7c1e-52aa-4c0d-9d3e-7a41b6c8e205";

    #[test]
    fn each_runtimes_container_and_pod_are_found() {
        let (id, slice) = ("c0ffee12".repeat(8), UID.replace('-', "_"));
        let pod = format!("kubepods-burstable-pod{slice}.slice");
        for (path, pod_uid) in [
            (format!("/docker/{id}"), None),
            (format!("/system.slice/docker-{id}.scope"), None),
            (format!("/user.slice/user@1000.service/user.slice/libpod-{id}.scope/container"), None),
            (format!("/kubepods/besteffort/pod{UID}/{id}"), Some(UID)),
            (format!("/kubepods.slice/{pod}/cri-containerd-{id}.scope"), Some(UID)),
            (format!("/../../{pod}/crio-{id}.scope"), Some(UID)),
            (format!("/system.slice/containerd.service/{pod}:cri-containerd:{id}"), Some(UID)),
        ] {
            let (container, pod_uid) = (Some(id.clone()), pod_uid.map(str::to_owned));
            let expected = Placement { container, pod_uid, ..Placement::default() };
            assert_eq!(Placement::of(["/", &path]), expected, "{path}");
        }
        let monitor = format!("/machine.slice/libpod-conmon-{id}.scope");
        assert_eq!(Placement::of([monitor.as_str()]), Placement::default());
    }

    #[test]
    fn only_a_service_that_is_the_program_names_it() {
        for (path, service) in [
            ("/system.slice/triton.service", Some("triton")),
            ("/system.slice/run-trainer.service/workers", Some("run-trainer")),
            ("/system.slice/system-infer.slice/infer@3.service", Some("infer")),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/lab.service", Some("lab")),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/tmux-1.scope", None),
            ("/user.slice/user-1000.slice/session-4.scope", None),
            ("/system.slice/run-u41.service", None),
            ("/system.slice/ssh.service", None),
        ] {
            assert_eq!(Placement::of([path]).service.as_deref(), service, "{path}");
        }
    }

    #[test]
    fn a_slurm_job_is_found_under_either_cgroup_version() {
        let job = |path| Placement::of([path]).slurm_job;
        assert_eq!(job("/slurm_node1/uid_1000/job_77/step_batch").as_deref(), Some("77"));
        assert_eq!(job("/system.slice/slurmstepd.scope/job_77/step_0/user").as_deref(), Some("77"));
        assert_eq!(job("/other/job_77"), None);
    }
}
