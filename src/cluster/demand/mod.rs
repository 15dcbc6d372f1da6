//! From what applications ask for to the slots that the cluster asks the allocator for.

mod barrier;
mod booked;
mod executors;
mod failing;
mod passed_over;
mod pending_apps;
mod policy;
mod progress;
mod prospects;
mod status;

use tidepool_api::reason::WorkerState;
use tidepool_api::valid::ValidCluster;
use tidepool_scaling::allocator::{GroupName, GroupRequest, Held, Hold, PodRequirements, Request};
use tidepool_scaling::autoscaler::Wanted;
use tidepool_scaling::autoscaler::packing::{Offer, Rank, Room, Supply, need};
use tidepool_scaling::autoscaler::reserve::{Stock, parts};

use self::pending_apps::PendingApps;
pub use self::pending_apps::{PendingApp, too_large};
use self::policy::GroupPolicy;
pub use self::progress::Progress;
pub use self::prospects::CandidatePlacement;
pub use self::status::{holders, limit, waiting};
use super::drivers::AdmissionBatch;
use super::planner::regroup;
use super::revision::{GroupId, RevisionId};
use super::rollouts::{self, RevisionsInUse};
use super::state::ClusterState;
use super::workers::{self, Starts, Worker};

/// What the cluster asks for, and why.
pub struct Requested {
    pub request: Request,
    pub pending_apps: Vec<PendingApp>,
    /// Over all groups, and with `beyond`.
    pub need: u32,
    /// Workers needed beyond what the open groups may have.
    pub beyond: u32,
    pub prospects: CandidatePlacement,
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// By name, in the order of the spec.
    groups: Vec<(String, GroupPolicy)>,
    pending_apps: PendingApps,
    pub in_use: RevisionsInUse,
    /// Of each group, in the last round.
    wanted: Vec<Wanted>,
}

impl Demand {
    pub fn follow(&mut self, cluster: &ValidCluster) {
        regroup(&mut self.groups, cluster);
        self.pending_apps.passed_over.forgive();
        self.in_use = RevisionsInUse::default();
    }

    /// Learns how long workers take to start.
    pub fn observe(&mut self, state: &ClusterState) {
        for (revision, took) in state.workers.iter().filter_map(|worker| worker.revision.zip(worker.startup))
        {
            self.groups[revision].1.started(took);
        }
        self.pending_apps.failing.observe(state);
    }

    /// Each group's, as of the last snapshot.
    pub fn needs(&self) -> impl Iterator<Item = u32> {
        self.groups.iter().map(|(_, policy)| policy.need)
    }

    pub fn wanted(&self, revision: RevisionId) -> u32 {
        self.wanted.get(revision.index()).map_or(0, |wanted| wanted.workers)
    }

    pub fn pending_apps(&mut self, state: &ClusterState) -> Vec<PendingApp> {
        self.in_use.is_complete = false;
        let Some(snapshot) = state.snapshot() else { return Vec::new() };
        let (pending_apps, in_use) = self.pending_apps.of(state, snapshot);
        self.in_use = in_use;
        pending_apps
    }

    pub fn request(
        &mut self,
        state: &ClusterState,
        pending_apps: Vec<PendingApp>,
        starts: &Starts,
        lineup: &AdmissionBatch,
    ) -> Requested {
        let cluster = state.cluster();
        let offers: Vec<_> =
            state.desired.revisions().map(|revision| offer(state, revision, starts)).collect();
        let unmet = pending_apps.iter().flat_map(|pending| &pending.requests);
        let unmet: Vec<_> = unmet.chain(&lineup.reserved).cloned().collect();
        // An executor of unknown size would seem to fit any scrap, but the master would have placed it there.
        let scraps = unmet.iter().all(|request| request.cores_each.is_some());
        let supply =
            state.workers.iter().filter_map(|worker| supply(state, worker, &offers, scraps)).collect();
        let need = need(&offers, supply, &unmet);
        if state.snapshot().is_some() {
            self.groups.iter_mut().zip(&need.groups).for_each(|((_, policy), need)| policy.need = *need);
        }
        // An uncapped application would take any idle worker that we kept.
        let uncapped = pending_apps.iter().any(|pending| pending.takes_all);
        self.choose(state, &offers, uncapped);
        let startup = self.groups.iter().filter_map(|(_, policy)| policy.startup()).max();
        let booked = booked::due(state, startup.filter(|_| !uncapped), unmet.iter().chain(&lineup.wished));
        let prospects = prospects::add(state, &offers, unmet, lineup, &mut self.wanted);
        booked::add(state, &offers, &booked, &mut self.wanted);
        workers::want_kept_logs(state, &mut self.wanted);

        let mut groups = Vec::with_capacity(offers.len());
        for ((group, wanted), revision) in cluster.groups.iter().zip(&self.wanted).zip(RevisionId::all()) {
            let shape = state.desired.shapes[revision].clone();
            let mut workers = held(state, Some(revision), &shape);
            let unseen =
                |pod: &String| Held { pod: pod.clone(), node: None, requests: None, hold: Hold::Starting };
            workers.extend(starts.in_doubt(revision, state.now).map(unseen));
            let Wanted { workers: wanted, headroom } = *wanted;
            groups.push(GroupRequest {
                name: GroupName::Workers(group.name.clone()),
                shape,
                wanted,
                headroom,
                workers,
            });
        }
        // Workers of a removed group stay while they are busy, and must still count against the queue.
        let shape = state.desired.shapes.first().cloned().unwrap_or_default();
        let workers = held(state, None, &shape);
        if !workers.is_empty() {
            groups.push(GroupRequest { name: GroupName::Ungrouped, shape, wanted: 0, headroom: 0, workers });
        }
        let request = Request { queue: cluster.queue.clone(), groups };
        Requested {
            request,
            pending_apps,
            need: self.needs().fold(need.beyond, u32::saturating_add),
            beyond: need.beyond,
            prospects,
        }
    }

    /// Runs the policy of each group of the spec, over all its revisions. A removed group gets only what it needs.
    fn choose(&mut self, state: &ClusterState, offers: &[Offer], uncapped: bool) {
        let (needs, settings): (Vec<_>, _) = (self.needs().collect(), &state.cluster().autoscaler);
        let removed = |(revision, need): (RevisionId, &u32)| {
            let most = if settings.paused { state.filled(revision) } else { u32::MAX };
            Wanted { workers: if state.cluster().stopping() { 0 } else { most.min(*need) }, headroom: 0 }
        };
        self.wanted = RevisionId::all().zip(&needs).map(removed).collect();
        let stock = |group: GroupId| {
            let registered = state.sum_over_revisions(group, ClusterState::registered);
            let offer = &offers[state.active_revision(group)];
            let starting = state.sum_over_revisions(group, ClusterState::filled) - registered;
            Stock {
                open: offer.open,
                max: offer.max,
                registered,
                starting,
                need: state.sum_over_revisions(group, |_, revision| needs[revision]),
            }
        };
        let stocks: Vec<_> = state.desired.groups().map(stock).collect();
        let free = parts(if uncapped { 0 } else { settings.min_free_workers }, &stocks);
        for ((group, stock), free) in state.desired.groups().zip(&stocks).zip(free) {
            let mut total = self.groups[group.current()].1.choose(state, group, stock.need, free, uncapped);
            if !stock.open {
                let has_started = |worker: &&Worker| worker.takes_slot() && worker.state > WorkerState::Stuck;
                let started = state.sum_over_revisions(group, |state, revision| {
                    state.workers_of(revision).filter(has_started).count() as u32
                });
                total = Wanted { workers: total.workers.min(started), headroom: 0 };
            }
            rollouts::share(state, group, total, &needs, &self.in_use, &mut self.wanted);
            rollouts::keep_to_max(state, group, &mut self.wanted);
        }
    }
}

fn offer(state: &ClusterState, revision: RevisionId, starts: &Starts) -> Offer {
    let desired = state.desired;
    let group = desired.group_of(revision);
    let is_active = group.is_some_and(|group| state.active_revision(group) == revision);
    let has_never_started = || !desired.has_worked(revision) && starts.failure_of(revision).is_some();
    // A group that was removed from the spec stands in for a new one that does not start.
    let has_stand_in = || desired.revisions().any(|other| desired.group_of(other).is_none());
    let rank = if state.is_rolled_back(revision) || (is_active && has_never_started() && has_stand_in()) {
        Rank::Failing
    } else if is_active {
        Rank::Serving
    } else {
        Rank::Reserve
    };
    // The last group keeps its claim while it backs off, or a cluster would lose its turn by waiting for it.
    let is_last = group.is_none() || group == desired.groups().last();
    let pool = desired.counted_with(revision);
    Offer {
        worker: desired.rooms[revision].clone(),
        max: desired.spec_of(pool).1.max,
        open: is_last || !starts.backs_off(revision, state.now) || state.is_rolled_back(revision),
        pool: pool.index(),
        rank,
    }
}

/// Starting workers count as supply, unless their revision has failed. Fenced ones do not.
fn supply(state: &ClusterState, worker: &Worker, offers: &[Offer], scraps: bool) -> Option<Supply> {
    let (free, pinned) = match (worker.state, worker.listed) {
        _ if !worker.takes_slot() => return None,
        (WorkerState::Busy, _) if !scraps => (Room::default(), true),
        (doing, Some(listed)) => {
            let cores = listed.free_cores();
            let memory_mib = listed.free_memory_mib();
            (Room { cores, memory_mib, devices: listed.devices_free.clone() }, doing != WorkerState::Idle)
        }
        (WorkerState::Unknown, _) => (Room::default(), true),
        _ if worker.revision.is_some_and(|revision| state.is_rolled_back(revision)) => return None,
        _ if state.is_overdue(worker) => (Room::default(), worker.pod.is_running()),
        (doing, None) => {
            let offer = &offers[worker.revision?];
            (offer.open || doing == WorkerState::Starting)
                .then(|| (offer.worker.clone(), state.is_replacement(worker)))?
        }
    };
    Some(Supply { group: worker.revision.map(RevisionId::index), free, pinned })
}

fn held(state: &ClusterState, revision: Option<RevisionId>, shape: &PodRequirements) -> Vec<Held> {
    let may_stop = state.fresh_until.is_some() && !state.cluster().autoscaler.paused;
    let mut workers: Vec<_> = state.workers.iter().filter(|worker| worker.revision == revision).collect();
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
