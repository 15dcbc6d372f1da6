//! Obedient clusters and a first-fit scheduler around a ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use tidepool_api::ObjectKey;
use tidepool_api::quantity::{Quantity, Resources};
use tidepool_scaling::allocator::{
    Charge, Grant, GroupName, GroupRequest, Held, Hold, Ledger, Node, PodRequirements, Request,
};

pub type Charges = BTreeMap<String, Vec<Charge>>;

/// From `cpu=1 memory=4Gi`.
pub fn resources(text: &str) -> Resources {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, amount)| (name.to_owned(), amount.parse::<Quantity>().unwrap().of(name))).collect()
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("team", name)
}

pub fn node(allocatable: &str) -> Option<Node> {
    Some(Node { allocatable: resources(allocatable), ..Node::default() })
}

pub fn group(name: &str, requests: &str, wanted: u32) -> GroupRequest {
    let shape = Arc::new(PodRequirements::requesting(resources(requests)));
    GroupRequest { name: GroupName::Workers(name.into()), shape, wanted, headroom: 0, workers: Vec::new() }
}

pub fn request(queue: &str, requests: &str, wanted: u32) -> Request {
    Request { queue: queue.to_owned(), groups: vec![group("default", requests, wanted)] }
}

pub struct Rig {
    pub ledger: Ledger,
    pub nodes: BTreeMap<String, Resources>,
    pub clusters: BTreeMap<String, Request>,
    /// By cluster, what its workers take of the queues that granted them.
    pub charges: Charges,
    /// Pods created so far.
    pub births: usize,
    /// Bound workers stopped so far.
    pub stops: usize,
}

impl Rig {
    pub fn new(max_pending: u32, nodes: &[&str]) -> Self {
        let ledger = Ledger::new(max_pending);
        let mut rig = Self {
            ledger,
            nodes: BTreeMap::new(),
            clusters: BTreeMap::new(),
            charges: Charges::new(),
            births: 0,
            stops: 0,
        };
        nodes.iter().for_each(|allocatable| rig.add_node(allocatable));
        rig
    }

    pub fn add_node(&mut self, allocatable: &str) {
        let name = format!("n{}", self.nodes.len());
        self.ledger.set_node(&name, node(allocatable));
        self.nodes.insert(name, resources(allocatable));
    }

    pub fn queue(&mut self, name: &str, spec: Value) {
        self.ledger.set_queue(name, Some(serde_json::from_value(spec).unwrap()));
    }

    pub fn cluster(&mut self, name: &str, queue: &str, requests: &str, wanted: u32) {
        self.clusters.insert(name.to_owned(), request(queue, requests, wanted));
    }

    /// The cluster's first group.
    pub fn group(&mut self, name: &str) -> &mut GroupRequest {
        &mut self.clusters.get_mut(name).unwrap().groups[0]
    }

    /// Gives the cluster's first `count` bound workers this hold.
    pub fn hold(&mut self, name: &str, count: usize, hold: Hold) {
        let bound = self.group(name).workers.iter_mut().filter(|held| held.node.is_some());
        bound.take(count).for_each(|held| held.hold = hold);
    }

    /// Each cluster's pods that are on a node, in order of name.
    pub fn running(&self) -> Vec<usize> {
        self.clusters
            .values()
            .map(|request| pods(request).filter(|held| held.node.is_some()).count())
            .collect()
    }

    pub fn pending(&self) -> Vec<usize> {
        self.clusters
            .values()
            .map(|request| pods(request).filter(|held| held.node.is_none()).count())
            .collect()
    }

    pub fn grant(&self, name: &str) -> Grant {
        self.ledger.grant(&key(name)).unwrap()
    }

    pub fn reason(&self, name: &str) -> Option<&'static str> {
        self.grant(name).limit.as_ref().map(|limit| limit.reason().name())
    }

    pub fn charges_of(&self, name: &str) -> Vec<Charge> {
        self.charges.get(name).cloned().unwrap_or_default()
    }

    /// Every cluster asks, and one pass answers. Nobody acts yet.
    pub fn pass(&mut self) {
        for (name, request) in &self.clusters {
            self.ledger.request(&key(name), request.clone(), self.charges_of(name));
        }
        self.ledger.pass();
    }

    /// The cluster collects its grant and obeys it. Returns whether a pass is due for that alone.
    pub fn obey(&mut self, name: &str) -> bool {
        let (grant, due) = self.ledger.collect(&key(name)).unwrap();
        for (group, grant) in self.clusters.get_mut(name).unwrap().groups.iter_mut().zip(grant.groups) {
            let bound =
                |group: &GroupRequest| group.workers.iter().filter(|held| held.node.is_some()).count();
            let before = bound(group);
            group.workers.retain(|held| {
                let given_back = grant.give_back.contains(&held.pod);
                assert!(!given_back || held.hold == Hold::Idle, "{held:?} was taken");
                !given_back && !grant.drain.iter().any(|(pod, _)| *pod == held.pod)
            });
            while group.workers.len() > grant.slots as usize {
                let unbound = group.workers.iter().rposition(|held| held.node.is_none());
                let idle = group.workers.iter().position(|held| held.hold == Hold::Idle);
                let Some(spare) = unbound.or(idle) else { break };
                group.workers.remove(spare);
            }
            self.stops += before - bound(group);
            while group.workers.len() < grant.slots as usize {
                self.births += 1;
                let pod = format!("{name}-{}", self.births);
                group.workers.push(Held { pod, node: None, hold: Hold::Starting, requests: None });
            }
        }
        due
    }

    /// What each node has left.
    pub fn free(&self) -> BTreeMap<String, Resources> {
        let mut free = self.nodes.clone();
        for group in self.clusters.values().flat_map(|request| &request.groups) {
            for node in group.workers.iter().filter_map(|held| held.node.as_ref()) {
                add(free.get_mut(node).unwrap(), group.shape.requests(), -1);
            }
        }
        free
    }

    /// Binds what fits, knowing nothing of fairness. New workers are idle.
    pub fn schedule(&mut self) {
        let mut free = self.free();
        for group in self.clusters.values_mut().flat_map(|request| &mut request.groups) {
            for held in group.workers.iter_mut().filter(|held| held.node.is_none()) {
                if let Some((node, free)) =
                    free.iter_mut().find(|(_, free)| fits(free, group.shape.requests()))
                {
                    add(free, group.shape.requests(), -1);
                    (held.node, held.hold) = (Some(node.clone()), Hold::Idle);
                }
            }
        }
    }

    /// Returns whether anything is still moving.
    pub fn step(&mut self) -> bool {
        let before = self.clusters.clone();
        self.pass();
        let due = before.keys().filter(|name| self.obey(name)).count();
        self.schedule();
        due > 0 || self.clusters != before
    }

    pub fn settle(&mut self) -> Vec<usize> {
        if (0..40).all(|_| self.step()) {
            let steps = [(); 6].map(|()| {
                self.step();
                self.layout()
            });
            panic!("no rest:\n{}", steps.join("\n"));
        }
        self.running()
    }

    /// Each group's wanted workers, then its pods' nodes, with a `!` for a busy one.
    fn layout(&self) -> String {
        let place = |held: &Held| {
            format!(
                " {}{}",
                held.node.as_deref().unwrap_or("-"),
                if held.hold == Hold::Busy { "!" } else { "" }
            )
        };
        let groups =
            self.clusters.iter().flat_map(|(name, r)| r.groups.iter().map(move |group| (name, group)));
        groups
            .map(|(name, g)| {
                format!("{name}/{} {}:{}; ", g.name, g.wanted, String::from_iter(g.workers.iter().map(place)))
            })
            .collect()
    }
}

fn pods(request: &Request) -> impl Iterator<Item = &Held> {
    request.groups.iter().flat_map(|group| &group.workers)
}

pub fn add(to: &mut Resources, amounts: &Resources, times: i64) {
    amounts.iter().for_each(|(name, amount)| *to.entry(name.clone()).or_default() += amount * times);
}

pub fn fits(free: &Resources, amounts: &Resources) -> bool {
    amounts.iter().all(|(name, amount)| free.get(name).unwrap_or(&0) >= amount)
}
