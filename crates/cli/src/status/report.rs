//! Everything that `status` shows, in the shape of `--output json`.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;
use tidepool_api::application::ApplicationStatus;
use tidepool_api::cluster::{Cluster, Policy};
use tidepool_api::stage::Stage;
use tidepool_api::status::{Holder, Waiting, WorkerCounts};

use super::queues::{self, QueueEntry};
use super::source::Objects;
use super::worker::{self, DeadAgent, Worker, WorkerPod};
use crate::target;

#[derive(Debug, PartialEq, Serialize)]
pub struct Report {
    /// The one that was named, or those that have not ended.
    pub applications: Vec<ApplicationEntry>,
    pub clusters: Vec<ClusterEntry>,
    /// Each parent comes before its children.
    pub queues: Vec<QueueEntry>,
    /// What could not be seen.
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct ApplicationEntry {
    pub namespace: String,
    pub name: String,
    pub cluster: String,
    #[serde(flatten)]
    pub status: ApplicationStatus,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterEntry {
    pub namespace: String,
    pub name: String,
    pub queue: String,
    pub policy: Policy,
    pub max: u32,
    pub master_url: String,
    /// Whether a running operator looks after it. Unknown to a user who may not list leases.
    pub attended: Option<bool>,
    /// Whether the operator has seen the present spec.
    pub current: bool,
    #[serde(flatten)]
    pub counts: WorkerCounts,
    pub conditions: Vec<Condition>,
    pub workers: Vec<Worker>,
    pub dead_agents: Vec<DeadAgent>,
    pub waiting: Vec<Waiting>,
    pub applications: Vec<Holder>,
    pub stages: Vec<Stage>,
}

impl Report {
    /// Reports on the Clusters and Applications called `name`, or on all. The queue tree has all of them either way,
    /// because the others may be what holds the cores.
    pub fn new(objects: &Objects, name: Option<&str>, leases_seen: Timestamp) -> Self {
        let mut pods = HashMap::<_, Vec<_>>::new();
        let mut dead_agents = HashMap::<_, Vec<_>>::new();
        for ((namespace, _), pod) in objects.workers.iter().flatten() {
            if pod.is_worker {
                pods.entry(&pod.owner_uid).or_default().push(pod);
            }
            if let Some(agent) = &pod.dead_agent {
                dead_agents.entry((namespace.clone(), pod.cluster.clone())).or_default().push(agent.clone());
            }
        }
        let is_named = |other: &str| name.is_none_or(|name| name == other);
        let applications = objects.applications.iter().flatten().filter_map(|((namespace, own), object)| {
            let status = object.status.clone().unwrap_or_default();
            let cluster = object.spec.cluster.clone();
            let is_open = status.end_time.is_none() || object.spec.schedule.is_some();
            (name == Some(own) || name == Some(&status.app_id) || (is_open && is_named(&cluster))).then(
                || ApplicationEntry { namespace: namespace.clone(), name: own.clone(), cluster, status },
            )
        });
        let applications: Vec<_> = applications.collect();
        let chosen = objects.clusters.iter().filter(|((namespace, own), cluster)| {
            is_named(own)
                || name.is_some_and(|name| !target::applications(cluster, name).is_empty())
                || applications
                    .iter()
                    .any(|application| (&application.namespace, &application.cluster) == (namespace, own))
        });
        let entry = |cluster: &Cluster| {
            let namespace = cluster.namespace().unwrap_or_default();
            let attended = (objects.operators.as_ref())
                .map(|all| all.values().any(|operator| operator.attends(&namespace, leases_seen)));
            let dead_agents = dead_agents.get(&(namespace, cluster.name_any())).cloned().unwrap_or_default();
            entry(cluster, pods.get(&cluster.metadata.uid).map_or(&[], Vec::as_slice), dead_agents, attended)
        };
        let hidden = [
            objects.workers.is_none().then_some("You may not list pods, so workers are not shown."),
            (objects.queues.is_none() && objects.own_queues.is_empty())
                .then_some("You may not list Queues, nor get your own, so they are not shown."),
        ];
        let queues = objects.queues.iter().flat_map(|queues| queues.values());
        let is_shown = |cluster: &&Cluster| {
            objects.queues.is_some()
                || objects.own_queues.iter().any(|own| own.name_any() == cluster.spec.queue)
        };
        Self {
            clusters: chosen.map(|(_, cluster)| entry(cluster)).collect(),
            applications,
            queues: queues::tree(
                queues.chain(&objects.own_queues),
                objects.clusters.values().filter(is_shown),
            ),
            notes: hidden.into_iter().flatten().map(str::to_owned).collect(),
        }
    }
}

fn entry(
    cluster: &Cluster,
    pods: &[&WorkerPod],
    dead_agents: Vec<DeadAgent>,
    attended: Option<bool>,
) -> ClusterEntry {
    let status = cluster.status.clone().unwrap_or_default();
    let spec = &cluster.spec;
    ClusterEntry {
        namespace: cluster.namespace().unwrap_or_default(),
        name: cluster.name_any(),
        queue: spec.queue.clone(),
        policy: spec.autoscaler.policy,
        max: spec.worker_groups.iter().fold(0, |sum, group| sum.saturating_add(group.max)),
        master_url: status.master_url,
        attended,
        current: cluster.metadata.generation == Some(status.observed_generation),
        counts: status.workers,
        conditions: status.conditions,
        workers: worker::explain(pods, spec),
        dead_agents,
        waiting: status.waiting,
        applications: status.applications,
        stages: status.stages,
    }
}
