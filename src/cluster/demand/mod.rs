//! From what applications ask for to the slots that the cluster asks the allocator for.

mod policy;
mod requesters;
mod status;

use self::policy::GroupPolicy;
use self::requesters::PassedOver;
pub use self::requesters::Requester;
pub use self::status::{holders, limit, waiting};
use super::planner::regroup;
use super::state::ClusterState;
use super::workers::{Starts, Worker};
use crate::allocator::{GroupRequest, Held, Hold, Request, Shape};
use crate::api::reason::{Reason, WorkerState};
use crate::api::valid::{Group, ValidCluster};
use crate::autoscaler::Wanted;
use crate::autoscaler::need::{Offer, Room, Supply, need};
use crate::autoscaler::reserve::{Stock, parts};

/// What the cluster asks for, and why.
pub struct Requested {
    pub request: Request,
    pub requesters: Vec<Requester>,
    /// Over all groups, and with `beyond`.
    pub need: u32,
    /// Workers needed beyond what the open groups may have.
    pub beyond: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// By name, in the order of the spec.
    groups: Vec<(String, GroupPolicy)>,
    passed_over: PassedOver,
}

impl Demand {
    pub fn follow(&mut self, cluster: &ValidCluster) {
        regroup(&mut self.groups, cluster);
        self.passed_over.forgive();
    }

    /// Learns how long workers take to start.
    pub fn observe(&mut self, state: &ClusterState) {
        for (group, took) in state.workers.iter().filter_map(|worker| worker.group.zip(worker.startup)) {
            self.groups[group].1.started(took);
        }
    }

    /// Each group's, as of the last snapshot.
    pub fn needs(&self) -> impl Iterator<Item = u32> {
        self.groups.iter().map(|(_, policy)| policy.need)
    }

    pub fn requesters(&mut self, state: &ClusterState) -> Vec<Requester> {
        state
            .snapshot()
            .map(|snapshot| requesters::of(state, snapshot, &mut self.passed_over))
            .unwrap_or_default()
    }

    pub fn request(
        &mut self,
        state: &ClusterState,
        requesters: Vec<Requester>,
        starts: &Starts,
    ) -> Requested {
        let cluster = state.cluster();
        // The last group keeps its claim while it backs off, or a cluster would lose its turn by waiting for it.
        let is_open = |at: usize| at + 1 == cluster.groups.len() || !starts.backs_off(at, state.now);
        let offer =
            |(at, group): (usize, &Group)| Offer { worker: room(group), max: group.max, open: is_open(at) };
        let offers: Vec<_> = cluster.groups.iter().enumerate().map(offer).collect();
        let unmet: Vec<_> = requesters.iter().filter_map(|requester| requester.request).collect();
        // An executor of unknown size would seem to fit any scrap, but the master would have placed it there.
        let scraps = unmet.iter().all(|request| request.cores_each.is_some());
        let supply =
            state.workers.iter().filter_map(|worker| supply(state, worker, &offers, scraps)).collect();
        let need = need(&offers, supply, &unmet);

        // An uncapped application would take any idle worker that we kept.
        let uncapped = requesters
            .iter()
            .flat_map(|requester| &requester.obstacle)
            .any(|why| why.reason == Reason::Uncapped);
        let stocks: Vec<_> =
            (0..offers.len()).map(|at| stock(state, at, offers[at], need.groups[at])).collect();
        let free = parts(if uncapped { 0 } else { cluster.autoscaler.min_free_workers }, &stocks);
        let mut groups = Vec::with_capacity(offers.len());
        for (index, (name, policy)) in self.groups.iter_mut().enumerate() {
            let mut wanted = policy.choose(state, index, need.groups[index], free[index], uncapped);
            if !offers[index].open {
                let started =
                    state.group(index).filter(|w| w.takes_slot() && w.state > WorkerState::Stuck).count();
                wanted = Wanted { workers: wanted.workers.min(started as u32), headroom: 0 };
            }
            let shape = state.desired.shapes[index].clone();
            let mut workers = held(state, Some(index), &shape);
            let unseen =
                |pod: &String| Held { pod: pod.clone(), node: None, requests: None, hold: Hold::Starting };
            workers.extend(starts.in_doubt(index, state.now).map(unseen));
            groups.push(GroupRequest {
                name: name.clone(),
                shape,
                wanted: wanted.workers,
                headroom: wanted.headroom,
                workers,
            });
        }
        // Workers of a removed group stay while they are busy, and must still count against the queue.
        let shape = state.desired.shapes.first().cloned().unwrap_or_default();
        let workers = held(state, None, &shape);
        if !workers.is_empty() {
            groups.push(GroupRequest { name: String::new(), shape, wanted: 0, headroom: 0, workers });
        }
        let request = Request { queue: cluster.queue.clone(), groups };
        Requested {
            request,
            requesters,
            need: self.needs().fold(need.beyond, u32::saturating_add),
            beyond: need.beyond,
        }
    }
}

/// What one empty worker of the group offers.
pub fn room(group: &Group) -> Room {
    Room { cores: group.cores, memory_mib: group.memory_mib }
}

fn stock(state: &ClusterState, index: usize, offer: Offer, need: u32) -> Stock {
    let registered = state.registered(index);
    Stock { open: offer.open, max: offer.max, registered, starting: state.filled(index) - registered, need }
}

/// Starting workers count as supply. Fenced ones do not.
fn supply(state: &ClusterState, worker: &Worker, offers: &[Offer], scraps: bool) -> Option<Supply> {
    let nothing = Room { cores: 0, memory_mib: 0 };
    let (free, pinned) = match (worker.state, worker.listed) {
        _ if !worker.takes_slot() => return None,
        (WorkerState::Busy, _) if !scraps => (nothing, true),
        (doing, Some(listed)) => {
            let cores = listed.cores.saturating_sub(listed.cores_used);
            let free = Room { cores, memory_mib: listed.memory_mib.saturating_sub(listed.memory_used_mib) };
            (free, doing != WorkerState::Idle)
        }
        (WorkerState::Unknown, _) => (nothing, true),
        _ if state.is_overdue(worker) => (nothing, worker.pod.is_running()),
        (doing, None) => {
            let offer = offers[worker.group?];
            (offer.open || doing == WorkerState::Starting)
                .then_some((offer.worker, state.is_replacement(worker)))?
        }
    };
    Some(Supply { group: worker.group, free, pinned })
}

fn held(state: &ClusterState, group: Option<usize>, shape: &Shape) -> Vec<Held> {
    let may_stop = state.fresh_until.is_some() && !state.cluster().autoscaler.paused;
    let mut workers: Vec<_> = state.workers.iter().filter(|worker| worker.group == group).collect();
    workers.sort_by_key(|worker| worker.quiet_since);
    let held = |worker: &Worker| Held {
        pod: worker.pod.name.clone(),
        node: worker.pod.node.clone(),
        requests: shape.other(&worker.pod.requests),
        hold: match worker.state {
            _ if !worker.takes_slot() => Hold::Leaving,
            _ if state.is_replacement(worker) => Hold::Busy,
            _ if worker.is_starting() => Hold::Starting,
            WorkerState::Idle if may_stop => Hold::Idle,
            _ => Hold::Busy,
        },
    };
    workers.into_iter().map(held).collect()
}
