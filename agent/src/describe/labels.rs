//! Decides which source gives each label.

use warpwatch_profile::Labels;

use super::cgroup::Placement;
use super::environment::Environment;
use super::kubernetes::Pod;
use super::launcher;

/// A process may not claim to run somewhere else.
const PLACES: &[&str] = &["host", "namespace", "pod", "container"];
const MAX_USER_LABELS: usize = 32;

/// Everything that a process's labels are drawn from.
pub struct Sources<'a> {
    pub name: &'a str,
    pub environment: &'a Environment,
    pub rank_in_title: Option<&'a str>,
    pub placement: &'a Placement,
    pub pod: Option<&'a Pod>,
}

impl Sources<'_> {
    /// The node's labels, and then each other label from the first source that has it.
    pub fn labels(&self, node: &Labels) -> Labels {
        let Self { environment, placement, pod, .. } = *self;
        let container_id = placement.container.as_deref();
        let container = pod.zip(container_id).and_then(|(pod, id)| pod.container(id));
        let slurm_job = environment.get("SLURM_JOB_ID").or(placement.slurm_job.as_deref());
        let rank = launcher::rank(environment).map(|rank| rank.to_string());

        let chosen = [
            ("service", environment.get("WARPWATCH_SERVICE")),
            ("version", environment.get("WARPWATCH_VERSION")),
        ];
        let users = user_labels(environment.get("WARPWATCH_LABELS").unwrap_or_default());
        let found = [
            ("service", environment.get("OTEL_SERVICE_NAME")),
            ("service", pod.map(|pod| pod.workload.as_str())),
            ("service", launcher::slurm_job_name(environment)),
            ("service", placement.service.as_deref()),
            ("service", Some(self.name)),
            ("version", container.and_then(|container| container.version.as_deref())),
            ("version", slurm_job),
            ("job", slurm_job),
            ("job", pod.and_then(|pod| pod.job.as_deref())),
            ("job", launcher::torchrun_id(environment)),
            // An inference server's workers all inherit the one rank that its launcher gave it.
            ("rank", self.rank_in_title),
            ("rank", rank.as_deref()),
            ("gpu", launcher::gpu(environment)),
            ("namespace", pod.map(|pod| pod.namespace.as_str())),
            ("pod", pod.map(|pod| pod.name.as_str())),
            ("container", container.map(|container| container.name.as_str())),
            ("container", container_id.and_then(|id| id.get(..12))),
        ];

        let mut labels = node.clone();
        for (name, value) in chosen.into_iter().chain(users).chain(found) {
            if let (None, Some(value)) = (labels.get(name), value) {
                // One that breaks the limits is left to the next source, and costs no other label.
                let _ = labels.set(name, value.replace(char::is_control, " ").trim());
            }
        }
        labels
    }
}

fn user_labels(list: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    list.split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (name.trim(), Some(value)))
        .filter(|(name, _)| !PLACES.contains(name))
        .take(MAX_USER_LABELS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(variables: &str, cgroup: &str, pod: Option<&Pod>) -> Labels {
        let (environment, placement) = (&Environment::of(variables), &Placement::of([cgroup]));
        Sources { name: "script", environment, rank_in_title: None, placement, pod }
            .labels(&Labels::default())
    }

    #[test]
    fn the_service_comes_from_the_first_source_that_has_one() {
        let pod = Pod { workload: "workload".to_owned(), ..Pod::default() };
        let unit = "/system.slice/unit.service";
        for (variables, cgroup, pod, service) in [
            ("OTEL_SERVICE_NAME=otel WARPWATCH_SERVICE=ours", unit, Some(&pod), "ours"),
            ("OTEL_SERVICE_NAME=otel WARPWATCH_SERVICE=", unit, Some(&pod), "otel"),
            ("SLURM_JOB_NAME=pretrain", unit, Some(&pod), "workload"),
            ("SLURM_JOB_NAME=pretrain", unit, None, "pretrain"),
            ("SLURM_JOB_NAME=bash", unit, None, "unit"),
            ("SLURM_JOB_NAME=/bin/zsh", "/", None, "script"),
        ] {
            assert_eq!(labels(variables, cgroup, pod).get("service"), Some(service));
        }
    }

    #[test]
    fn a_slurm_job_is_known_by_its_cgroup_when_the_environment_is_lost() {
        assert_eq!(
            labels("", "/slurm/uid_1000/job_812/step_0", None).to_string(),
            r#"{job="812", service="script", version="812"}"#
        );
    }

    #[test]
    fn a_users_labels_replace_found_ones_but_not_the_place() {
        let variables = "RANK=1 WARPWATCH_LABELS=team=a=b,rank=7,pod=other,bad-name=x,junk,z=1";
        assert_eq!(
            labels(variables, "/", None).to_string(),
            r#"{rank="7", service="script", team="a=b", z="1"}"#
        );
        let many: Vec<_> = (0..100).map(|n| format!("a{n}=x")).collect();
        let crowded = labels(&format!("RANK=1 WARPWATCH_LABELS={}", many.join(",")), "/", None);
        assert_eq!((crowded.get("service"), crowded.get("rank")), (Some("script"), Some("1")));
    }
}
