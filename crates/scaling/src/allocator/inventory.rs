//! The nodes, and a few numbers for each pod that is bound to one.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::Pod;
use tidepool_api::ObjectKey;

use super::amounts::{Amount, Names, PODS, Table};
use super::{GroupName, Node, requirements};

/// A pod that takes room on a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BoundPod {
    pub node: String,
    /// A list, since a map would triple what a new list of all pods holds in memory.
    pub requests: Vec<(String, i64)>,
    /// The cluster and group that its labels name. Anyone can write labels, so they are believed only as
    /// far as that group has slots for which its request lists no pod yet.
    pub worker_of: Option<(String, String)>,
}

impl BoundPod {
    /// `None` if the pod takes no room, or is a terminating worker, whose room may be granted again.
    pub fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let label = |key: &str| pod.metadata.labels.as_ref()?.get(key).cloned();
        let worker_of = label("tidepool.dev/cluster").zip(label("tidepool.dev/group"));
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let leaving = worker_of.is_some() && pod.metadata.deletion_timestamp.is_some();
        if leaving || matches!(phase, Some("Succeeded" | "Failed")) {
            return None;
        }
        let node = spec.node_name.clone().filter(|node| !node.is_empty())?;
        let mut requests: Vec<_> = requirements::requests(spec, pod.status.as_ref()).into_iter().collect();
        requests.shrink_to_fit();
        Some(Self { node, requests, worker_of })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub row: usize,
    pub amounts: Box<[Amount]>,
    worker_of: Option<Box<(String, String)>>,
    /// Set while a new list of all pods has not yet named this one.
    doubted: bool,
}

impl Record {
    /// Pods that differ only in their names have the same one.
    fn digest(&self, namespace: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        (namespace, self.row, &self.amounts, &self.worker_of).hash(&mut hasher);
        hasher.finish()
    }
}

/// A row outlives its node while pods are bound there, and may precede it: the two watches race.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub names: Names,
    /// Each node's row, in the order in which nodes are tried.
    rows: BTreeMap<String, usize>,
    nodes: Vec<(String, Option<Node>)>,
    spare_rows: Vec<usize>,
    pub allocatable: Table,
    /// By all bound pods, ours too.
    pub requested: Table,
    /// The sum of all pods' digests, so it is the same again once a pod has been replaced by its like.
    pub pods_digest: u64,
    /// By namespace, then name.
    pods: HashMap<Box<str>, HashMap<Box<str>, Record>>,
    labelled: BTreeMap<ObjectKey, BTreeMap<Box<str>, String>>,
}

impl Inventory {
    pub fn height(&self) -> usize {
        self.nodes.len()
    }

    /// Gives the tables a cell for every row and name.
    pub fn grow(&mut self) {
        self.allocatable.grow(self.nodes.len(), self.names.width());
        self.requested.grow(self.nodes.len(), self.names.width());
    }

    pub fn row(&self, node: &str) -> Option<usize> {
        self.rows.get(node).copied()
    }

    pub fn node(&self, row: usize) -> Option<(&str, &Node)> {
        let (name, node) = &self.nodes[row];
        Some((name, node.as_ref()?))
    }

    /// The rows of the nodes that take new pods, in order of name.
    pub fn open_rows(&self) -> Vec<usize> {
        let open = |row: &usize| self.node(*row).is_some_and(|(_, node)| !node.draining);
        self.rows.values().copied().filter(open).collect()
    }

    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        (0..self.height()).filter_map(|row| Some(self.node(row)?.0))
    }

    pub fn pods_in(&self, namespace: &str) -> Option<&HashMap<Box<str>, Record>> {
        self.pods.get(namespace)
    }

    /// The names of the bound pods whose labels name this group.
    pub fn labelled(&self, key: &ObjectKey, group: &GroupName) -> impl Iterator<Item = &str> {
        let pods = self.labelled.get(key).into_iter().flatten();
        pods.filter(move |(_, label)| matches!(group, GroupName::Workers(name) if name == *label))
            .map(|(pod, _)| &**pod)
    }

    fn open_row(&mut self, node: &str) -> usize {
        self.row(node).unwrap_or_else(|| {
            let row = self.spare_rows.pop().unwrap_or_else(|| {
                self.nodes.push(Default::default());
                self.nodes.len() - 1
            });
            self.nodes[row].0 = node.to_owned();
            self.rows.insert(node.to_owned(), row);
            row
        })
    }

    fn close_row_if_empty(&mut self, row: usize) {
        if self.nodes[row].1.is_none() && self.requested.row(row)[PODS] == 0 {
            self.rows.remove(&self.nodes[row].0);
            self.requested.row_mut(row).fill(0);
            self.spare_rows.push(row);
        }
    }

    /// Returns the node's row, if anything changed.
    pub fn set_node(&mut self, name: &str, node: Option<Node>) -> Option<usize> {
        if self.row(name).and_then(|row| self.nodes[row].1.as_ref()) == node.as_ref() {
            return None;
        }
        let row = self.open_row(name);
        let offered = node.as_ref().map(|node| self.names.amounts(&node.allocatable));
        self.grow();
        let cells = self.allocatable.row_mut(row);
        cells.fill(0);
        if let Some(offered) = offered {
            cells[PODS] = i32::MAX.into();
            offered.iter().for_each(|&(column, amount)| cells[column] = amount);
        }
        self.nodes[row].1 = node;
        self.close_row_if_empty(row);
        Some(row)
    }

    /// Returns whether anything changed.
    pub fn set_pod(&mut self, namespace: &str, name: &str, pod: Option<BoundPod>) -> bool {
        let new = pod.map(|pod| Record {
            row: self.open_row(&pod.node),
            amounts: self.names.of_pod(pod.requests.iter().map(|(name, amount)| (name, amount))).0,
            worker_of: pod.worker_of.map(Box::new),
            doubted: false,
        });
        self.grow();
        let pods = self.pods.entry(namespace.into()).or_default();
        let old = match new.clone() {
            Some(new) => pods.insert(name.into(), new),
            None => pods.remove(name),
        };
        if pods.is_empty() {
            self.pods.remove(namespace);
        }
        let old = old.map(|old| Record { doubted: false, ..old });
        if old == new {
            return false;
        }
        if let Some(new) = &new {
            self.requested.add(new.row, &new.amounts, 1);
            self.pods_digest = self.pods_digest.wrapping_add(new.digest(namespace));
        }
        if let Some(old) = old {
            self.requested.add(old.row, &old.amounts, -1);
            self.pods_digest = self.pods_digest.wrapping_sub(old.digest(namespace));
            self.close_row_if_empty(old.row);
            if let Some(labels) = old.worker_of {
                let key = ObjectKey::new(namespace, labels.0);
                self.labelled.entry(key.clone()).or_default().remove(name);
                if self.labelled[&key].is_empty() {
                    self.labelled.remove(&key);
                }
            }
        }
        if let Some(labels) = new.and_then(|new| new.worker_of) {
            let (cluster, group) = *labels;
            self.labelled.entry(ObjectKey::new(namespace, cluster)).or_default().insert(name.into(), group);
        }
        true
    }

    pub fn doubt_pods(&mut self) {
        self.pods.values_mut().flat_map(HashMap::values_mut).for_each(|record| record.doubted = true);
    }

    /// Forgets the pods that have not been set since [`Self::doubt_pods`].
    pub fn drop_doubted_pods(&mut self) {
        let mut gone = Vec::new();
        for (namespace, pods) in &self.pods {
            let doubted = pods.iter().filter(|(_, record)| record.doubted);
            gone.extend(doubted.map(|(name, _)| (namespace.clone(), name.clone())));
        }
        for (namespace, name) in &gone {
            self.set_pod(namespace, name, None);
        }
    }
}
