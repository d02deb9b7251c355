//! What is kept of a pod. Its spec can hold secrets, so all but these few fields are skipped.

use serde::Deserialize;

/// A pod as its processes' labels need it.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Object")]
pub struct Pod {
    pub uid: String,
    pub resource_version: String,
    pub namespace: String,
    pub name: String,
    /// What the pod is a part of, by a name that lasts from one rollout or run to the next.
    pub workload: String,
    /// The name of this run, for workloads that run to completion.
    pub job: Option<String>,
    pub containers: Vec<Container>,
}

/// A container that has started.
#[derive(Debug)]
pub struct Container {
    id: String,
    pub name: String,
    /// The image's tag.
    pub version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
    namespace: String,
    name: String,
    labels: WorkloadLabels,
    owner_references: Vec<Owner>,
}

/// These name an owner's owner, which would otherwise take more requests and more rights.
#[derive(Default, Deserialize)]
struct WorkloadLabels {
    #[serde(rename = "pod-template-hash")]
    template_hash: Option<String>,
    #[serde(rename = "jobset.sigs.k8s.io/jobset-name")]
    job_set: Option<String>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/name")]
    leader_worker_set: Option<String>,
    #[serde(rename = "training.kubeflow.org/job-name")]
    kubeflow_job: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
    ephemeral_containers: Vec<ContainerSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerSpec {
    name: String,
    image: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "containerStatuses")]
    main: Vec<ContainerStatus>,
    #[serde(rename = "initContainerStatuses")]
    init: Vec<ContainerStatus>,
    #[serde(rename = "ephemeralContainerStatuses")]
    ephemeral: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    /// Such as `containerd://ID`.
    #[serde(rename = "containerID")]
    id: String,
}

impl Pod {
    /// The container with this runtime id.
    pub fn container(&self, id: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.id == id)
    }
}

impl From<Object> for Pod {
    fn from(Object { metadata, spec, status }: Object) -> Self {
        // The status has an image too, but under any of its tags, or only as a digest.
        let specs = [spec.containers, spec.init_containers, spec.ephemeral_containers];
        let statuses = [status.main, status.init, status.ephemeral].into_iter().flatten();
        let containers = statuses.filter_map(|ContainerStatus { name, id }| {
            let spec = specs.iter().flatten().find(|spec| spec.name == name);
            let version = spec.and_then(|spec| image_version(&spec.image)).map(str::to_owned);
            Some(Container { id: id.split_once("://")?.1.to_owned(), name, version })
        });
        let (workload, job) = metadata.workload_and_job();
        let (workload, job) = (workload.to_owned(), job.map(str::to_owned));
        let Metadata { uid, resource_version, namespace, name, .. } = metadata;
        let containers = containers.collect();
        Self { uid, resource_version, namespace, name, workload, job, containers }
    }
}

impl Metadata {
    fn workload_and_job(&self) -> (&str, Option<&str>) {
        let labels = &self.labels;
        if let Some(job) = labels.job_set.as_deref().or(labels.kubeflow_job.as_deref()) {
            return (job, Some(job));
        }
        if let Some(set) = &labels.leader_worker_set {
            return (set, None);
        }
        let Some(owner) = self.owner_references.iter().find(|owner| owner.controller) else {
            return (&self.name, None);
        };
        let name = owner.name.as_str();
        let (stem, ending) = name.rsplit_once('-').unwrap_or((name, ""));
        match owner.kind.as_str() {
            "ReplicaSet" if labels.template_hash.as_deref() == Some(ending) => (stem, None),
            // A CronJob adds the minutes since 1970: 25 million in 2017, and 19 years make 10
            // million more. A date such as 20260101 is below that.
            "Job" if ending.parse().is_ok_and(|n: u32| (25_000_000..50_000_000).contains(&n)) => {
                (stem, Some(name))
            }
            // A RayJob or RayService adds this and five random characters.
            "RayCluster" => (stem.strip_suffix("-raycluster").unwrap_or(name), None),
            // A static pod's name ends with its node's.
            "Node" => (self.name.strip_suffix(name).unwrap_or(&self.name).trim_matches('-'), None),
            kind => (name, kind.ends_with("Job").then_some(name)),
        }
    }
}

/// The tag, or the start of the digest of an image that is pinned by that alone.
fn image_version(image: &str) -> Option<&str> {
    let (name, digest) = image.split_once('@').map_or((image, None), |(n, d)| (n, Some(d)));
    // A colon before the last slash is a registry's port.
    match (name.rsplit('/').next()?.split_once(':'), digest) {
        (Some((_, tag)), _) => Some(tag),
        (None, Some(digest)) => digest.get(.."sha256:".len() + 12),
        (None, None) => Some("latest"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_workload_is_named_as_its_author_named_it() {
        let (job_set, leader) =
            ("jobset.sigs.k8s.io/jobset-name", "leaderworkerset.sigs.k8s.io/name");
        for (kind, owner, label, workload, job) in [
            ("ReplicaSet", "api-7d4b9c", ("pod-template-hash", "7d4b9c"), "api", None),
            ("ReplicaSet", "api-blue", ("app", "api"), "api-blue", None),
            ("StatefulSet", "cache", ("app", "x"), "cache", None),
            ("DaemonSet", "node-exporter", ("app", "x"), "node-exporter", None),
            ("Job", "eval-29812345", ("app", "x"), "eval", Some("eval-29812345")),
            ("Job", "eval-20260101", ("app", "x"), "eval-20260101", Some("eval-20260101")),
            ("PyTorchJob", "bert", ("app", "x"), "bert", Some("bert")),
            ("Job", "llama-workers-0", (job_set, "llama"), "llama", Some("llama")),
            ("StatefulSet", "vllm-3", (leader, "vllm"), "vllm", None),
            ("RayCluster", "tune-raycluster-x7k2p", ("app", "x"), "tune", None),
            ("RayCluster", "shared-gpus", ("app", "x"), "shared-gpus", None),
            ("Node", "n1", ("app", "x"), "etcd", None),
        ] {
            let pod = Pod::deserialize(json!({"metadata": {
                "name": "etcd-n1",
                "labels": {label.0: label.1},
                "ownerReferences": [
                    {"kind": "ConfigMap", "name": "other"},
                    {"kind": kind, "name": owner, "controller": true},
                ],
            }}));
            let pod = pod.unwrap();
            assert_eq!((pod.workload.as_str(), pod.job.as_deref()), (workload, job), "{owner}");
        }
    }

    #[test]
    fn the_version_is_the_images_tag() {
        for (image, version) in [
            ("registry.example:5000/team/train:v1.2", "v1.2"),
            ("registry.example:5000/train", "latest"),
            ("train:v3@sha256:0123456789abcdef0123", "v3"),
            ("train@sha256:0123456789abcdef0123", "sha256:0123456789ab"),
        ] {
            assert_eq!(image_version(image), Some(version));
        }
    }
}
