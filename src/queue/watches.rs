//! Keeps the ledger up to date with the nodes, all pods and the Queues.

use std::future::ready;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use tidepool_api::queue::Queue;
use tidepool_client::watch::{Change, Health, Keep, Pruned, changes};
use tidepool_scaling::allocator::{BoundPod, Node, cordoned_since};

use super::clients::{self, ClientPods, Use};
use super::status::Statuses;
use super::{Allocator, Trigger};

/// The server leaves out the pods that take no room, and reports one that finishes as deleted.
const TAKES_ROOM: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
const HEALTH_CHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Healths {
    nodes: Health,
    pods: Health,
    queues: Health,
}

impl Healths {
    pub fn all(&self, holds: fn(&Health) -> bool) -> bool {
        [&self.nodes, &self.pods, &self.queues].into_iter().all(holds)
    }
}

pub async fn run(
    allocator: Allocator,
    client: Client,
    passes: impl Future<Output = ()>,
    statuses: Statuses,
    may_write: impl Fn() -> bool,
) {
    let passes = async {
        while !allocator.synced() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        passes.await;
    };
    let health = async {
        loop {
            allocator.update(Trigger::Health, |ledger| {
                ledger.set_stale(allocator.synced() && !allocator.healthy())
            });
            tokio::time::sleep(HEALTH_CHECK).await;
        }
    };
    tokio::join!(
        nodes(&allocator, Api::all(client.clone())),
        pods(&allocator, Api::all(client.clone())),
        queues(&allocator, Api::all(client.clone()), &statuses),
        health,
        passes,
        statuses.publish(&allocator, Api::all(client.clone()), may_write),
    );
}

#[derive(Clone, Debug)]
struct KeptNode {
    name: String,
    node: Node,
    draining_since: Option<Timestamp>,
}

impl Keep<core::Node> for KeptNode {
    fn keep(node: core::Node) -> Self {
        let name = node.name_any();
        let since = cordoned_since(&node).unwrap_or(Timestamp::MAX);
        let node = Node::from(node);
        Self { name, draining_since: node.draining.then_some(since), node }
    }
}

async fn nodes(allocator: &Allocator, api: Api<Pruned<core::Node, KeptNode>>) {
    let apply = |change: Change<KeptNode>| {
        let mut state = allocator.state();
        let present = match &change {
            Change::Listed(nodes) => {
                state.cordons.clear();
                state.lost.clear();
                &nodes[..]
            }
            Change::Put(node) | Change::Deleted(node) => {
                state.cordons.remove(&node.name);
                state.lost.remove(&node.name);
                if matches!(change, Change::Put(_)) { std::slice::from_ref(node) } else { &[] }
            }
        };
        for KeptNode { name, node, draining_since } in present {
            if let Some(since) = draining_since {
                state.cordons.insert(name.clone(), *since);
            }
            if node.is_lost() {
                state.lost.insert(name.clone());
            }
        }
        drop(state);
        allocator.update(Trigger::Node, |ledger| match change {
            Change::Listed(nodes) => {
                ledger.set_all_nodes(nodes.into_iter().map(|kept| (kept.name, kept.node)).collect())
            }
            Change::Put(kept) => ledger.set_node(&kept.name, Some(kept.node)),
            Change::Deleted(kept) => ledger.set_node(&kept.name, None),
        });
        ready(())
    };
    changes(api, Config::default(), allocator.0.healths.nodes.clone(), Pruned::kept).for_each(apply).await;
}

#[derive(Clone, Debug)]
struct KeptPod {
    namespace: String,
    name: String,
    /// The room that it takes, if it is on a node.
    bound: Option<BoundPod>,
    uses: Vec<(String, Use)>,
}

impl Keep<core::Pod> for KeptPod {
    fn keep(pod: core::Pod) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            bound: BoundPod::of(&pod),
            uses: clients::uses(&pod),
        }
    }
}

async fn pods(allocator: &Allocator, api: Api<Pruned<core::Pod, KeptPod>>) {
    let apply = |change: Change<KeptPod>| {
        note_clients(&mut allocator.state().clients, &change);
        allocator.update(Trigger::Pod, |ledger| match change {
            Change::Listed(pods) => ledger
                .set_all_pods(pods.into_iter().filter_map(|pod| Some((pod.namespace, pod.name, pod.bound?)))),
            Change::Put(pod) => ledger.set_pod(&pod.namespace, &pod.name, pod.bound),
            Change::Deleted(pod) => ledger.set_pod(&pod.namespace, &pod.name, None),
        });
        ready(())
    };
    let config = Config::default().fields(TAKES_ROOM);
    changes(api, config, allocator.0.healths.pods.clone(), Pruned::kept).for_each(apply).await;
}

fn note_clients(clients: &mut ClientPods, change: &Change<KeptPod>) {
    match change {
        Change::Listed(pods) => {
            clients.clear();
            for pod in pods.iter().filter(|pod| !pod.uses.is_empty()) {
                clients.put(&pod.namespace, &pod.name, &pod.uses);
            }
        }
        Change::Put(pod) => clients.put(&pod.namespace, &pod.name, &pod.uses),
        Change::Deleted(pod) => clients.delete(&pod.namespace, &pod.name, &pod.uses),
    }
}

async fn queues(allocator: &Allocator, api: Api<Queue>, statuses: &Statuses) {
    let prune = |mut queue: Queue| {
        queue.metadata.managed_fields = None;
        queue.metadata.annotations = None;
        queue
    };
    let apply = |change: Change<Queue>| {
        statuses.observe(&change);
        allocator.update(Trigger::Queue, |ledger| match change {
            Change::Listed(queues) => {
                ledger.set_all_queues(queues.into_iter().map(|q| (q.name_any(), q.spec)).collect())
            }
            Change::Put(queue) => ledger.set_queue(&queue.name_any(), Some(queue.spec)),
            Change::Deleted(queue) => ledger.set_queue(&queue.name_any(), None),
        });
        ready(())
    };
    changes(api, Config::default(), allocator.0.healths.queues.clone(), prune).for_each(apply).await;
}
