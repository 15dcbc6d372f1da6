//! Admits Applications, in order of creation, so that drivers never fill the room that their workers need.
//!
//! ```text
//! the next claims ─▶ a worker and a driver each, asked of the allocator ─▶ the worker's pod is bound ─▶ admitted
//! ```
//!
//! A driver keeps that place on a worker until it has had an executor.

mod answers;
mod board;
mod pod;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use self::board::{Answer, Board, Booking, Claim, OPENING, Progress, Site};
pub use self::pod::{begin, executor, name, owner, pod};
use super::demand::{Prospects, too_large};
use super::master;
use super::state::ClusterState;
use crate::allocator::{Allocation, GroupRequest, Held, Hold, Limit, Shape};
use crate::api::cluster::ImageUpdate;
use crate::api::reason::{Explanation, Reason};
use crate::autoscaler::packing::ExecutorRequest;
use crate::pods::{PodView, Role};
use crate::runtime::clock::elapsed;
use crate::spark::Snapshot;
use crate::spark::master::{Application, Progress as AppState};

/// How the allocator's groups for drivers are named. No worker group has a space in its name.
const GROUP_PREFIX: &str = "driver ";
const LARGEST_BATCH: usize = 512;
/// A driver that has not asked for an executor by then may never.
const RESERVATION: Duration = Duration::from_secs(120);
/// A new application takes a few seconds to say whose it is.
const INTRODUCTION_MILLIS: i64 = 10_000;
/// A driver that has had no node for this long holds up only others of its own shape.
const BINDING: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Drivers {
    /// By pod, for the claims that have reached the head of the line.
    tickets: BTreeMap<String, Ticket>,
    /// How many claims are asked for at once. It grows fourfold while they all get in.
    batch: usize,
    /// Of this round.
    lineup: Lineup,
    answers: answers::Memory,
}

#[derive(Clone, Debug)]
struct Ticket {
    /// The generations of the Application and of the Cluster.
    built_from: (i64, i64),
    shape: Arc<Shape>,
    executor: ExecutorRequest,
    is_served: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Lineup {
    /// The places that admitted drivers keep.
    pub reserved: Vec<ExecutorRequest>,
    /// An executor for each candidate.
    pub wished: Vec<ExecutorRequest>,
    /// For the allocator: the drivers that there are, and last one for each candidate.
    pub groups: Vec<GroupRequest>,
    backlog: Option<GroupRequest>,
    /// Some driver is short of room.
    pub is_pressing: bool,
    candidates: Vec<String>,
    /// The pods that may be made, and have not been seen.
    admitted: BTreeSet<String>,
    /// By pod: claims that cannot be served as they are, and so hold up no other.
    skipped: BTreeMap<String, Explanation>,
    /// Why the rest of the line waits, beside what the cluster's own conditions say.
    obstacle: Option<Explanation>,
}

/// Each driver that has no node, and for how long.
type Unbound = Vec<(Arc<Shape>, Duration)>;

impl Drivers {
    pub fn line_up(&mut self, state: &ClusterState) -> &Lineup {
        let mut before = std::mem::take(&mut self.tickets);
        self.lineup = Lineup { obstacle: update_ahead(state), ..Lineup::default() };
        let unbound = self.reserve(state, &mut before);
        let is_open = state.snapshot().is_some()
            && state.master.is_some_and(PodView::is_ready)
            && !state.cluster().stopping()
            && self.lineup.obstacle.is_none();
        if is_open {
            self.call_next(state, &mut before, &unbound);
        }
        self.lineup.groups.splice(..0, bound_groups(state, &self.tickets));
        self.lineup.is_pressing = !(self.lineup.candidates.is_empty() && unbound.is_empty());
        &self.lineup
    }

    /// Keeps the places of those that have been admitted.
    fn reserve(&mut self, state: &ClusterState, before: &mut BTreeMap<String, Ticket>) -> Unbound {
        let (lineup, applications, mut unbound) = (&mut self.lineup, applications(state), Unbound::new());
        // Each is probably some running driver's, whose executor would otherwise count twice.
        let mut strangers = strangers(state);
        for (claim, _) in state.observed.claims.iter().filter(|(_, is_admitted)| *is_admitted) {
            let Some(ticket) = Ticket::of(state, claim, before.remove(&claim.pod)) else { continue };
            let ticket = self.tickets.entry(claim.pod.clone()).or_insert(ticket);
            let pod = find(state, &claim.pod);
            let application = state.snapshot().zip(applications.get(claim.pod.as_str()));
            ticket.is_served |= application.is_some_and(|(snapshot, it)| has_asked(snapshot, it));
            let reserves = match pod {
                Some(pod) if pod.deleting || pod.driver.as_ref().is_none_or(|it| it.end.is_some()) => false,
                Some(pod) if pod.node.is_some() => {
                    !ticket.is_served
                        && pod.accepted.is_none_or(|at| elapsed(at, state.now) < RESERVATION)
                        && !(pod.is_running() && strangers.next().is_some())
                }
                // Without a worker, the drivers that wait for room could take all that there is.
                _ => {
                    let age = pod.map_or(Duration::ZERO, |pod| elapsed(pod.created, state.now));
                    lineup.groups.push(group(&claim.pod, ticket.shape.clone(), vec![held(&claim.pod, None)]));
                    lineup.admitted.extend(pod.is_none().then(|| claim.pod.clone()));
                    unbound.push((ticket.shape.clone(), age));
                    age < BINDING || unbound.len() == 1
                }
            };
            match lineup.reserved.last_mut() {
                _ if !reserves => {}
                Some(last) if ExecutorRequest { executors: 1, ..last.clone() } == ticket.executor => {
                    last.executors += 1
                }
                _ => lineup.reserved.push(ticket.executor.clone()),
            }
        }
        unbound
    }

    /// Makes candidates of the next claims in the line.
    fn call_next(&mut self, state: &ClusterState, before: &mut BTreeMap<String, Ticket>, unbound: &Unbound) {
        let lineup = &mut self.lineup;
        let batch = if unbound.iter().all(|(_, age)| *age >= BINDING) { self.batch.max(1) } else { 0 };
        let (mut line, mut next) =
            (state.observed.claims.iter().filter(|(_, is_admitted)| !is_admitted), None);
        for (claim, _) in line.by_ref() {
            let Some(ticket) = Ticket::of(state, claim, before.remove(&claim.pod)) else { continue };
            let Ticket { shape, executor, .. } =
                self.tickets.entry(claim.pod.clone()).or_insert(ticket).clone();
            if !state.desired.rooms[..state.desired.written()].iter().any(|room| executor.fits(room)) {
                lineup.skipped.insert(claim.pod.clone(), too_large("executor", &executor));
            } else if lineup.candidates.len() < batch && unbound.iter().all(|(other, _)| *other != shape) {
                lineup.groups.push(group(&claim.pod, shape, Vec::new()));
                lineup.candidates.push(claim.pod.clone());
                lineup.wished.push(executor);
            } else {
                let behind = &mut next.get_or_insert((shape, executor, 0)).2;
                *behind += 1;
                if lineup.candidates.len() == batch {
                    break;
                }
            }
        }
        // Shares follow demand, so the allocator also hears of those for whom the workers have room already.
        if let Some((shape, executor, passed)) = next {
            let promised = lineup.reserved.iter().chain(&lineup.wished).map(|it| it.executors).sum();
            let wanted =
                free_places(state, &executor).saturating_sub(promised).min(passed + line.count() as u32);
            lineup.backlog =
                (wanted > 0).then(|| GroupRequest { wanted, ..group("backlog", shape, Vec::new()) });
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &GroupRequest> {
        self.lineup.groups.iter().chain(&self.lineup.backlog)
    }

    pub fn is_admitted(&self, pod: &str) -> bool {
        self.lineup.admitted.contains(pod)
    }

    /// How many pods are about to be made.
    pub fn admitted(&self) -> u32 {
        self.lineup.admitted.len() as u32
    }

    /// Admits those that have both slots, and returns what is left of the allocation for the workers.
    pub fn admit(
        &mut self,
        state: &mut ClusterState,
        prospects: &Prospects,
        mut allocation: Allocation,
    ) -> Allocation {
        let (lineup, grant) = (&mut self.lineup, &mut allocation.grant);
        grant.groups.truncate(grant.groups.len().saturating_sub(lineup.backlog.iter().len()));
        let granted = grant.groups.split_off(grant.groups.len().saturating_sub(lineup.groups.len()));
        let count = lineup.candidates.len();
        let with_slots =
            granted[granted.len().saturating_sub(count)..].iter().take_while(|it| it.slots > 0).count();
        let is_ours = |limit: &mut Limit| match limit {
            Limit::NoRoom { group } | Limit::NoNode { group } | Limit::FairShare { group, .. } => {
                group.starts_with(GROUP_PREFIX)
            }
            _ => false,
        };
        lineup.obstacle =
            lineup.obstacle.take().or(grant.limit.take_if(is_ours).map(|limit| answers::of_limit(&limit)));
        if prospects.is_placed.first() == Some(&false) {
            lineup.obstacle = Some(
                Reason::MaxWorkers.because("every group that fits its executors is at its max: raise it"),
            );
        }
        // A worker whose driver has no slot would only take the room that the driver needs.
        if with_slots < count {
            for (group, (granted, without)) in grant.groups.iter_mut().zip(&prospects.without).enumerate() {
                granted.slots = granted.slots.min(state.filled(group).max(*without));
            }
        }
        // Some slots may be beyond the nodes' room, and a Pending driver takes what is freed, whoever is owed it by then.
        let most =
            if grant.limit.is_some() || lineup.obstacle.is_some() { with_slots.min(1) } else { with_slots };
        let admitted = prospects.is_secured.iter().take(most).take_while(|is| **is).count();
        self.batch = match count {
            0 if state.observed.claims.iter().all(|(_, is_admitted)| *is_admitted) => 1,
            0 => self.batch,
            _ if admitted == count => (4 * count).min(LARGEST_BATCH),
            _ if grant.limit.is_some() || lineup.obstacle.is_some() => 1,
            _ => with_slots.max(1),
        };
        lineup.admitted.extend(lineup.candidates.drain(..admitted));
        state.quiet &= admitted == 0;
        allocation
    }
}

impl Ticket {
    fn of(state: &ClusterState, claim: &Claim, before: Option<Self>) -> Option<Self> {
        let Some(application) = &claim.application else { return before };
        let built_from = (application.generation, state.cluster().generation);
        if before.as_ref().is_some_and(|before| claim.has_pod || before.built_from == built_from) {
            return before;
        }
        let builder = state.desired.builder(&state.lockstep, master::intended(state), 0);
        let mut executor = pod::executor(&builder, application);
        executor
            .devices_each
            .retain(|name, _| state.desired.rooms.iter().any(|it| it.devices.contains_key(name)));
        // One that cannot be built is admitted as nothing, and its own task then says what is wrong.
        let shape =
            Shape::of(&pod(&builder, application, 1).ok().and_then(|pod| pod.spec).unwrap_or_default());
        Some(Self { built_from, shape: Arc::new(shape), executor, is_served: false })
    }
}

fn find<'a>(state: &ClusterState<'a>, pod: &str) -> Option<&'a PodView> {
    let pods = &state.observed.kubernetes.pods;
    pods.binary_search_by(|it| it.name.as_str().cmp(pod)).ok().map(|at| &*pods[at])
}

/// Each driver's application, by its pod.
fn applications<'a>(state: &ClusterState<'a>) -> BTreeMap<&'a str, &'a Application> {
    let observed = state.observed;
    let all = observed.spark.iter().flat_map(|snapshot| &snapshot.master.applications);
    all.filter_map(|it| Some((observed.details.work.get(&it.id)?.settings.as_ref()?.pod.as_deref()?, it)))
        .collect()
}

fn free_places(state: &ClusterState, executor: &ExecutorRequest) -> u32 {
    let listed = state.workers.iter().filter(|worker| worker.takes_slot()).filter_map(|worker| worker.listed);
    let places = listed.map(|it| {
        let by_cores = it.cores.saturating_sub(it.cores_used) / executor.cores_each.unwrap_or(1);
        by_cores.min(it.memory_mib.saturating_sub(it.memory_used_mib) / executor.memory_each_mib.max(1))
    });
    places.sum()
}

/// The applications that have asked for executors and not named their pod, since they are new or too many to be asked.
fn strangers<'a>(state: &'a ClusterState) -> impl Iterator<Item = &'a Application> {
    let is_unknown = |id| state.observed.details.work.get(id).is_none_or(|it| it.settings.is_none());
    state.snapshot().into_iter().flat_map(move |snapshot| {
        snapshot.master.applications.iter().filter(move |it| {
            let has_excuse =
                it.age_millis < INTRODUCTION_MILLIS || !snapshot.applications.contains_key(&it.id);
            has_excuse && is_unknown(&it.id) && has_asked(snapshot, it)
        })
    })
}

fn has_asked(snapshot: &Snapshot, application: &Application) -> bool {
    application.state != AppState::Waiting
        || snapshot
            .applications
            .get(&application.id)
            .is_some_and(|page| page.is_short() && !page.is_uncapped())
}

fn group(name: &str, shape: Arc<Shape>, workers: Vec<Held>) -> GroupRequest {
    let wanted = workers.len().max(1) as u32;
    GroupRequest { name: format!("{GROUP_PREFIX}{name}"), shape, wanted, headroom: 0, workers }
}

/// `Starting` is the one hold that the allocator never takes back.
fn held(pod: &str, node: Option<String>) -> Held {
    Held { pod: pod.into(), node, hold: Hold::Starting, requests: None }
}

/// One for each shape. Shares are worked out as if no pod ran, so it matters where they could.
fn bound_groups(
    state: &ClusterState,
    tickets: &BTreeMap<String, Ticket>,
) -> impl Iterator<Item = GroupRequest> {
    let mut shapes = Vec::<(Arc<Shape>, Vec<Held>)>::new();
    for pod in state.drivers().filter(|pod| pod.node.is_some()) {
        let bare = || Arc::new(Shape::requesting(pod.requests.iter().cloned().collect()));
        let shape = tickets.get(&pod.name).map_or_else(bare, |ticket| ticket.shape.clone());
        let held = Held { requests: shape.other(&pod.requests), ..held(&pod.name, pod.node.clone()) };
        match shapes.iter_mut().find(|(known, _)| *known == shape) {
            Some((_, pods)) => pods.push(held),
            None => shapes.push((shape, vec![held])),
        }
    }
    shapes.into_iter().enumerate().map(|(number, (shape, pods))| group(&number.to_string(), shape, pods))
}

/// A new image or secret waits for an empty cluster. Holding new drivers back gets there only if all that runs is
/// ours, and none of it has shown itself to be long-lived. A Connect server makes way by itself.
pub fn update_ahead(state: &ClusterState) -> Option<Explanation> {
    let (cluster, running) = (state.cluster(), state.master?.lockstep.as_ref()?);
    let must_wait = running.auth != cluster.lockstep.auth
        || (running.image != cluster.lockstep.image && cluster.image_update == ImageUpdate::WhenIdle);
    let master = &state.snapshot().filter(|_| must_wait)?.master;
    let is_short = |since: Timestamp| elapsed(since, state.now) < cluster.drain_timeout;
    let can_go_ahead = master.drivers.is_empty()
        && master.applications.len() <= state.drivers().count()
        && state.drivers().all(|pod| pod.role == Some(Role::Connect) || is_short(pod.created));
    can_go_ahead.then(|| {
        Reason::Updating.because("its cluster takes a new image or secret once the jobs that run have ended")
    })
}
