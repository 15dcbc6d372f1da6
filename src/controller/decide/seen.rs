//! What a round knows of the world: the few facts that it needs of each object, and Spark's word.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::Intent;
use crate::allocator;
use crate::api::names;
use crate::api::reason::{Explanation, WorkerState};
use crate::api::valid::{Lockstep, ValidCluster};
use crate::resources::Child;
use crate::spark::Snapshot;
use crate::text::printable;

/// Waiting reasons under which the container has provably not started, and will not without help.
const STUCK: &[&str] = &[
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "CrashLoopBackOff",
];

#[derive(Clone, Debug)]
pub struct Seen {
    /// Pods with this cluster's label, whoever owns them, in order of name.
    pub pods: Vec<Arc<PodView>>,
    pub children: BTreeMap<Child, ChildView>,
    /// Nodes under these pods that are cordoned or about to be removed.
    pub draining_nodes: BTreeSet<String>,
    pub reading: Result<Snapshot, Explanation>,
    /// From the status, if it is about the current generation.
    pub suspended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The UID of its controller. Labels can be copied; this cannot be mistaken.
    pub owner: Option<String>,
    pub group: Option<String>,
    pub created: Timestamp,
    pub deleting: bool,
    pub node: Option<String>,
    pub ip: Option<IpAddr>,
    pub container: Container,
    pub revision: String,
    pub lockstep: Option<Lockstep>,
    /// What we last wrote on it.
    pub state: Option<WorkerState>,
    pub protected: bool,
    pub intent: Option<Intent>,
    pub drain: bool,
    /// The [name of the fence](Self::fence_name) that it was started for.
    pub replaces: Option<String>,
    /// If its container starts after this, it holds back. See [`crate::resources::LATE_START_HOLD`].
    pub start_by: Option<Timestamp>,
    /// Its own, which an edit of its group does not change.
    pub requests: Box<[(String, i64)]>,
}

/// The `spark` container alone. A sidecar neither keeps a pod alive nor condemns it.
#[derive(Clone, Debug, PartialEq)]
pub enum Container {
    Waiting,
    /// Cannot be scheduled, pulled or created, with Kubernetes' word for why.
    Stuck(String),
    Running {
        ready: bool,
    },
    Ended(String),
}

impl From<&Pod> for PodView {
    fn from(pod: &Pod) -> Self {
        let annotation = |key: &str| pod.annotations().get(key);
        let status = pod.status.as_ref();
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            resource_version: pod.resource_version().unwrap_or_default(),
            owner: owner(&pod.metadata),
            group: pod.labels().get(names::GROUP).cloned(),
            created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            deleting: pod.metadata.deletion_timestamp.is_some(),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            ip: status.and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            container: status.map_or(Container::Waiting, container),
            revision: annotation(names::REVISION).cloned().unwrap_or_default(),
            lockstep: lockstep(&pod.metadata),
            state: annotation(names::STATE).and_then(|text| text.parse().ok()),
            protected: pod.labels().contains_key(names::PROTECTED),
            intent: annotation(names::INTENT).and_then(|text| Intent::parse(text)),
            drain: annotation(names::DRAIN).is_some_and(|value| value != "false"),
            replaces: annotation(names::REPLACES).cloned(),
            start_by: annotation(names::START_BY)
                .and_then(|text| Timestamp::from_second(text.parse().ok()?).ok()),
            requests: pod.spec.iter().flat_map(|spec| allocator::requests(spec, None)).collect(),
        }
    }
}

impl PodView {
    /// Whether we ever saw the master list it.
    pub fn has_registered(&self) -> bool {
        self.state.is_some_and(|state| state > WorkerState::Starting)
    }

    /// What the replacement for this pod's fence of that number carries.
    pub fn fence_name(&self, number: u32) -> String {
        if number == 0 { self.uid.clone() } else { format!("{}/{number}", self.uid) }
    }

    pub fn latest_fence(&self) -> String {
        self.fence_name(self.intent.map_or(0, |intent| intent.fence))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.container, Container::Running { .. })
    }

    pub fn is_ready(&self) -> bool {
        !self.deleting && self.container == Container::Running { ready: true }
    }
}

fn container(status: &PodStatus) -> Container {
    let why = |reason: &Option<String>, message: &Option<String>| {
        let parts: Vec<_> = [reason, message].into_iter().flatten().map(|part| part.trim()).collect();
        printable(&parts.join(": "), 400)
    };
    let spark =
        status.container_statuses.iter().flatten().find(|container| container.name == names::CONTAINER);
    let state = spark.and_then(|container| container.state.as_ref());
    if let Some(ended) = state.and_then(|state| state.terminated.as_ref()) {
        let reason = ended.reason.as_deref().unwrap_or("Error");
        return Container::Ended(format!("{}, exit code {}", printable(reason, 60), ended.exit_code));
    }
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        return Container::Ended(why(&status.reason, &status.message));
    }
    if state.is_some_and(|state| state.running.is_some()) {
        return Container::Running { ready: spark.is_some_and(|container| container.ready) };
    }
    let blockers = status.init_container_statuses.iter().flatten().chain(spark);
    let mut waits = blockers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    if let Some(wait) =
        waits.find(|wait| wait.reason.as_deref().is_some_and(|reason| STUCK.contains(&reason)))
    {
        return Container::Stuck(why(&wait.reason, &wait.message));
    }
    let unscheduled =
        status.conditions.iter().flatten().find(|c| c.type_ == "PodScheduled" && c.status == "False");
    unscheduled
        .map_or(Container::Waiting, |condition| Container::Stuck(why(&condition.reason, &condition.message)))
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChildView {
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub owner: Option<String>,
    pub deleting: bool,
    /// The digest of what we last applied. `None` once someone else has edited it.
    pub applied: Option<String>,
    pub lockstep: Option<Lockstep>,
}

impl From<&ObjectMeta> for ChildView {
    fn from(metadata: &ObjectMeta) -> Self {
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            resource_version: metadata.resource_version.clone().unwrap_or_default(),
            generation: metadata.generation,
            owner: owner(metadata),
            deleting: metadata.deletion_timestamp.is_some(),
            applied: metadata
                .annotations
                .as_ref()
                .and_then(|annotations| annotations.get(names::APPLIED).cloned()),
            lockstep: lockstep(metadata),
        }
    }
}

fn owner(metadata: &ObjectMeta) -> Option<String> {
    let mut owners = metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.clone())
}

fn lockstep(metadata: &ObjectMeta) -> Option<Lockstep> {
    serde_json::from_str(metadata.annotations.as_ref()?.get(names::LOCKSTEP)?).ok()
}

/// The pod of the StatefulSet that `cluster` owns.
pub fn master_pod<'a>(
    cluster: &ValidCluster,
    pods: &'a [Arc<PodView>],
    children: &BTreeMap<Child, ChildView>,
) -> Option<&'a PodView> {
    let set = children.get(&Child::Master).filter(|set| set.owner.as_ref() == Some(&cluster.uid))?;
    pods.iter().find(|pod| pod.owner.as_ref() == Some(&set.uid)).map(Arc::as_ref)
}
