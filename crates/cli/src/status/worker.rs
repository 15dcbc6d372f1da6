//! What a worker is doing, and why it stays.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Serialize;
use tidepool_api::cluster::{ClusterSpec, Policy};
use tidepool_api::names;
use tidepool_api::reason::{Cause, WorkerState};
use tidepool_client::pods::{ContainerState, Intent, PodView};

/// What is kept of a pod.
pub struct WorkerPod {
    pub owner_uid: Option<String>,
    /// Other pods are kept only for their agents.
    pub is_worker: bool,
    pub cluster: String,
    pub dead_agent: Option<DeadAgent>,
    name: String,
    group: String,
    node: Option<String>,
    created: Option<Timestamp>,
    state: WorkerState,
    /// What the scheduler or the kubelet says keeps it from starting.
    obstacle: Option<String>,
    /// Why it is being stopped.
    cause: Option<Cause>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Worker {
    pub name: String,
    pub group: String,
    pub node: Option<String>,
    pub created: Option<Timestamp>,
    pub state: &'static str,
    pub why: String,
}

/// An agent that has ended for good while Spark goes on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DeadAgent {
    pub pod: String,
    pub why: String,
}

fn dead_agent(pod: &Pod) -> Option<DeadAgent> {
    let view = PodView::from(pod);
    match &view.agent {
        ContainerState::Ended(why) if view.is_running() && !view.deleting => {
            Some(DeadAgent { pod: view.name.clone(), why: why.to_string() })
        }
        _ => None,
    }
}

impl From<&Pod> for WorkerPod {
    fn from(pod: &Pod) -> Self {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        let state = match pod.annotations().get(names::STATE) {
            _ if pod.metadata.deletion_timestamp.is_some() => WorkerState::Terminating,
            Some(state) => state.parse().unwrap_or(WorkerState::Unknown),
            None if node.is_none() => WorkerState::Pending,
            None => WorkerState::Starting,
        };
        let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        Self {
            owner_uid: controller.map(|owner| owner.uid.clone()),
            is_worker: pod.labels().contains_key(names::GROUP),
            cluster: pod.labels().get(names::CLUSTER).cloned().unwrap_or_default(),
            dead_agent: dead_agent(pod),
            name: pod.name_any(),
            group: pod.labels().get(names::GROUP).cloned().unwrap_or_default(),
            node,
            created: pod.creation_timestamp().map(|time| time.0),
            state,
            obstacle: obstacle(pod),
            cause: pod
                .annotations()
                .get(names::INTENT)
                .and_then(|text| Intent::parse(text))
                .map(|intent| intent.cause),
        }
    }
}

fn obstacle(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled =
        conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut waiting = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    unscheduled.and_then(|condition| condition.message.clone()).or_else(|| {
        waiting
            .find_map(|waiting| Some(format!("{}, {}", waiting.reason.as_ref()?, waiting.message.as_ref()?)))
    })
}

/// Explains all the workers of one Cluster.
pub fn explain(pods: &[&WorkerPod], spec: &ClusterSpec) -> Vec<Worker> {
    let explain = |pod: &&WorkerPod| Worker {
        name: pod.name.clone(),
        group: pod.group.clone(),
        node: pod.node.clone(),
        created: pod.created,
        state: pod.state.into(),
        why: match (pod.state, &pod.obstacle, pod.cause) {
            (state @ WorkerState::Draining, _, Some(cause)) => format!("{} ({cause})", state.explain()),
            (WorkerState::Idle, ..) => why_idle(pod, pods, spec),
            (WorkerState::Pending | WorkerState::Stuck, Some(obstacle), _) => {
                format!("{}: {obstacle}", pod.state.explain())
            }
            (state, ..) => state.explain().to_owned(),
        },
    };
    pods.iter().map(explain).collect()
}

/// Names the one setting that keeps an idle worker, where the spec alone proves it.
fn why_idle(pod: &WorkerPod, pods: &[&WorkerPod], spec: &ClusterSpec) -> String {
    let autoscaler = &spec.autoscaler;
    let min = spec.worker_groups.iter().find(|group| group.name == pod.group).map_or(0, |group| group.min);
    let leaving = [WorkerState::Draining, WorkerState::Ended, WorkerState::Terminating];
    let in_group =
        pods.iter().filter(|other| other.group == pod.group && !leaving.contains(&other.state)).count();
    let idle =
        pods.iter().filter(|other| matches!(other.state, WorkerState::Idle | WorkerState::KeepsLogs)).count();
    match autoscaler.policy {
        _ if autoscaler.paused => "the autoscaler is paused".to_owned(),
        _ if in_group <= min as usize => format!("its group has min: {min}"),
        Policy::Step => format!("the Step policy lets {} stay free", autoscaler.step.max_free_workers),
        Policy::Demand if idle <= autoscaler.min_free_workers as usize => {
            format!("minFreeWorkers is {}", autoscaler.min_free_workers)
        }
        Policy::Demand => {
            format!("goes once need has been lower for {}, unless it is headroom", autoscaler.window)
        }
    }
}
