//! What the API server stores: objects with UIDs and versions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use tidepool_api::cluster::Cluster;
use tidepool_client::pods::{PodView, Role};
use tidepool_testkit::typed;

use super::kubelet::Life;
use super::watches::{ROOM, Watches};
use crate::runtime::child::ChildView;
use crate::runtime::clock::whole_seconds;

pub const NAMESPACE: &str = "sim";

/// Clusters are named `c0`, `c1` and `c2`, and their objects after them.
pub fn cluster_of(name: &str) -> usize {
    name[1..2].parse().expect("the name of a cluster, or of something that it owns")
}

pub struct Pod {
    pub cluster: usize,
    pub object: core::Pod,
    pub view: PodView,
    /// What it offers to Spark.
    pub cores: u32,
    pub memory_mb: u32,
    pub gpus: u32,
    pub life: Life,
}

impl Pod {
    pub fn is_worker(&self) -> bool {
        self.view.group.is_some()
    }

    /// An Application's driver, or a Connect server.
    pub fn is_driver(&self) -> bool {
        self.view.driver.is_some()
    }

    pub fn is(&self, role: Role) -> bool {
        self.view.role == Some(role)
    }

    pub fn is_master(&self) -> bool {
        self.is(Role::Master)
    }
}

#[derive(Clone, Copy)]
pub struct Node {
    /// What it has for workers and drivers.
    pub cores: u32,
    pub is_cordoned: bool,
    /// When a person deletes it, and a new one takes its name.
    pub lost_until: Option<u64>,
}

impl Node {
    pub fn with_cores(cores: u32) -> Self {
        Self { cores, is_cordoned: false, lost_until: None }
    }
}

pub struct Child {
    pub object: Value,
    pub view: ChildView,
}

#[derive(Default)]
pub struct Kube {
    pub clusters: Vec<Option<Cluster>>,
    /// By plural and name.
    pub children: BTreeMap<(String, String), Child>,
    /// What each StatefulSet makes, by its name, if it has a replica.
    pub templates: BTreeMap<String, core::Pod>,
    pub pods: BTreeMap<String, Pod>,
    pub nodes: BTreeMap<String, Node>,
    /// Whether every Cluster has Spark Connect.
    pub has_connect: bool,
    /// Whether their masters sleep, and some of their jobs are shared.
    pub is_frugal: bool,
    pub watches: Watches,
}

fn text(object: &impl serde::Serialize) -> String {
    serde_json::to_string(object).expect("JSON")
}

impl Kube {
    pub fn new(clusters: usize, has_connect: bool, is_frugal: bool) -> Self {
        Self {
            clusters: vec![None; clusters],
            has_connect: has_connect || is_frugal,
            is_frugal,
            ..Self::default()
        }
    }

    /// A deleted Cluster goes once it has no finalizer.
    pub fn put_cluster(&mut self, c: usize, mut cluster: Cluster) -> String {
        cluster.metadata.resource_version = Some(self.watches.next_version());
        let is_held = cluster.metadata.finalizers.iter().flatten().next().is_some();
        let mut whole = json!(cluster);
        if self.has_connect {
            whole["spec"]["connect"] = json!({"enabled": true, "idleTimeout": "15s"});
        }
        if self.is_frugal {
            whole["spec"]["master"]["sleepAfter"] = json!("15s");
        }
        let (name, object) = (format!("c{c}"), whole.to_string());
        self.clusters[c] =
            Some(cluster).filter(|cluster| is_held || cluster.metadata.deletion_timestamp.is_none());
        match self.clusters[c] {
            Some(_) => self.watches.put("clusters", &name, object.clone()),
            None => self.watches.remove("clusters", &name, &object),
        }
        object
    }

    pub fn put_queue(&mut self, name: &str, spec: &Value, status: &Value) -> String {
        let metadata = json!({"name": name, "generation": 1, "resourceVersion": self.watches.next_version()});
        let object = text(&json!({"metadata": metadata, "spec": spec, "status": status}));
        self.watches.put("queues", name, object.clone());
        object
    }

    pub fn put_child(&mut self, key: (String, String), mut object: Value) {
        object["metadata"]["resourceVersion"] = self.watches.next_version().into();
        self.watches.put(&key.0, &key.1, text(&json!({"metadata": object["metadata"]})));
        self.children
            .insert(key, Child { view: ChildView::from(&typed(object["metadata"].clone())), object });
    }

    pub fn remove_child(&mut self, key: &(String, String)) {
        let mut metadata = self.children.remove(key).expect("the child exists").object["metadata"].take();
        metadata["resourceVersion"] = self.watches.next_version().into();
        self.watches.remove(&key.0, &key.1, &text(&json!({"metadata": metadata})));
    }

    pub fn child(&self, plural: &str, name: String) -> Option<&ChildView> {
        self.children.get(&(plural.into(), name)).map(|child| &child.view)
    }

    pub fn add_pod(&mut self, mut object: core::Pod, now: Timestamp, life: Life) -> String {
        let name = object.metadata.name.clone().expect("a pod has a name");
        object.metadata.uid = Some(format!("pod-{}", self.watches.next_version()));
        object.metadata.namespace = Some(NAMESPACE.into());
        object.metadata.creation_timestamp = Some(Time(whole_seconds(now)));
        // Only what the operator reads back is kept, since a pod is written out again at each change.
        let core::PodSpec { mut containers, mut volumes, active_deadline_seconds, .. } =
            object.spec.take().expect("a pod has a spec");
        let core::Container { name: spark, command, resources, .. } = containers.remove(0);
        volumes.iter_mut().for_each(|all| all.retain(|volume| volume.persistent_volume_claim.is_some()));
        let containers = vec![core::Container { name: spark, resources, ..Default::default() }];
        object.spec =
            Some(core::PodSpec { containers, volumes, active_deadline_seconds, ..Default::default() });
        let flag = |flag: &str| {
            let value = command.iter().flatten().skip_while(|word| *word != flag).nth(1);
            value.map_or(0, |value| value.trim_end_matches('M').parse().expect("a number"))
        };
        let gpus = object
            .metadata
            .annotations
            .iter()
            .any(|all| all.contains_key("tidepool.dev/spark-resources"))
            .into();
        let (cluster, view) = (cluster_of(&name), PodView::from(&object));
        let millicores =
            view.requests.iter().find(|(name, _)| name == "cpu").map_or(0, |(_, amount)| *amount);
        let cores = if view.driver.is_some() { (millicores / 1000) as u32 } else { flag("--cores") };
        let pod = Pod { cluster, object, view, cores, memory_mb: flag("--memory"), gpus, life };
        self.pods.insert(name.clone(), pod);
        self.edit_pod(&name, |_| {})
    }

    /// Returns the pod as it now is.
    pub fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut core::Pod)) -> String {
        let pod = self.pods.get_mut(name).expect("the pod exists");
        edit(&mut pod.object);
        pod.object.metadata.resource_version = Some(self.watches.next_version());
        pod.view = PodView::from(&pod.object);
        let object = text(&pod.object);
        self.watches.put("pods", name, object.clone());
        let has_ended = pod
            .object
            .status
            .as_ref()
            .is_some_and(|status| matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")));
        match pod.view.node.is_some() && !has_ended {
            true => self.watches.put(ROOM, name, object.clone()),
            false => self.watches.remove(ROOM, name, &object),
        }
        object
    }

    pub fn remove_pod(&mut self, name: &str) -> String {
        let mut object = self.pods.remove(name).expect("the pod exists").object;
        object.metadata.resource_version = Some(self.watches.next_version());
        let object = text(&object);
        ["pods", ROOM].into_iter().for_each(|feed| self.watches.remove(feed, name, &object));
        object
    }

    pub fn put_node(&mut self, name: &str, node: Node) {
        let lost =
            node.lost_until.map(|_| json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}));
        // One core more, for the masters and the gateways.
        let allocatable = json!({"cpu": (node.cores + 1).to_string(), "memory": "1Ti", "nvidia.com/gpu": node.cores.to_string()});
        let object = json!({
            "metadata": {"name": name, "resourceVersion": self.watches.next_version()},
            "spec": {"unschedulable": node.is_cordoned, "taints": Vec::from_iter(lost)},
            "status": {"allocatable": allocatable},
        });
        self.watches.put("nodes", name, text(&object));
        self.nodes.insert(name.to_owned(), node);
    }

    pub fn pods_of(&self, c: usize) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(move |pod| pod.cluster == c)
    }
}
