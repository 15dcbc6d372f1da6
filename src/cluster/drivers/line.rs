//! Before the allocator is asked: which drivers keep their places, and which claims are the next candidates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidepool_api::names;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::time::elapsed;
use tidepool_scaling::allocator::{Fit, GroupName, GroupRequest, Held, Hold, PodRequirements};
use tidepool_scaling::autoscaler::packing::ExecutorRequest;

use super::overtaking::Circumstances;
use super::ticket::{Claimant, Needs, SizedRequest};
use super::{AdmissionBatch, DriverRequest, Drivers, Stranded, answers, applications, find, holds};
use crate::cluster::state::ClusterState;
use crate::spark::Snapshot;
use crate::spark::application::Page;
use crate::spark::master::{AppState, Application};

/// A driver that has not asked for an executor by then may never.
const RESERVATION: Duration = Duration::from_secs(120);
/// An application that has not named its pod is taken for a running driver's for this long. The usage meter waits longer,
/// since a wrong guess there moves only a few seconds of a bill, while here it can overbook a worker.
const UNIDENTIFIED_GRACE_MILLIS: i64 = 10_000;
/// A driver that has had no node for this long holds up only others of its own shape.
const BINDING: Duration = Duration::from_secs(10);

/// The drivers that have no node.
#[derive(Default)]
struct Unbound {
    /// Another driver of one of these shapes would only wait beside it.
    shapes: Vec<Arc<PodRequirements>>,
    /// One is so new that the scheduler may not have tried it yet.
    any_is_new: bool,
    /// One is new, or waits for other pods to end.
    any_needs_room: bool,
}

impl Drivers {
    /// `unready` has, by pod, the claims that wait for something of their own.
    pub fn line_up(
        &mut self,
        state: &ClusterState,
        unready: BTreeMap<String, Explanation>,
    ) -> &AdmissionBatch {
        let mut before = std::mem::take(&mut self.tickets);
        self.lineup = AdmissionBatch {
            obstacle: holds::reason_to_hold_back(state),
            misfits: unready,
            ..AdmissionBatch::default()
        };
        let unbound = self.reserve(state, &mut before);
        let is_open = state.snapshot().is_some()
            && state.serving_master().is_some()
            && !state.cluster().stopping()
            && self.lineup.obstacle.is_none();
        if is_open {
            let line = self.waiting_in_order(state, &mut before);
            self.call_next(state, line, &mut before, &unbound);
        }
        self.lineup.groups.splice(..0, bound_groups(state, &self.tickets));
        self.lineup.is_pressing = !self.lineup.candidates.is_empty() || unbound.any_needs_room;
        &self.lineup
    }

    /// Keeps the places of those that have been admitted.
    fn reserve(&mut self, state: &ClusterState, before: &mut BTreeMap<String, SizedRequest>) -> Unbound {
        let applications = applications(state);
        let mut unbound = Unbound::default();
        // Each is probably some running driver's, whose executor would otherwise count twice.
        let mut strangers = strangers(state);
        let server = names::server(&state.cluster().name);
        // A server that waits asks for its own place, and a job that kept another would stand in its way.
        let server_waits =
            state.observed.claims.iter().any(|(claim, is_admitted)| claim.pod == server && !is_admitted);
        self.lineup.server_has_place = server_waits
            || applications.get(server.as_str()).is_some_and(|server| has_or_awaits_executor(state, server));
        for (claim, _) in state.observed.claims.iter().filter(|(_, is_admitted)| *is_admitted) {
            let Some(mut ticket) = SizedRequest::of(state, claim, before.remove(&claim.pod)) else {
                continue;
            };
            let application = state.snapshot().zip(applications.get(claim.pod.as_str()));
            ticket.is_served |=
                application.is_some_and(|(snapshot, application)| has_asked(snapshot, application));
            let reserves = match find(state, &claim.pod) {
                Some(pod)
                    if pod.deleting || pod.driver.as_ref().is_none_or(|driver| driver.end.is_some()) =>
                {
                    false
                }
                Some(pod) if pod.node.is_some() => {
                    !ticket.is_served
                        && pod.accepted.is_none_or(|at| elapsed(at, state.now) < RESERVATION)
                        && !(pod.is_running() && !pod.is_shared_job() && strangers.next().is_some())
                }
                Some(pod) => self.ask_for_unbound(
                    state,
                    claim,
                    &ticket.needs,
                    elapsed(pod.created, state.now),
                    &mut unbound,
                ),
                None => {
                    self.lineup.admitted.insert(claim.pod.clone());
                    self.ask_for_unbound(state, claim, &ticket.needs, Duration::ZERO, &mut unbound)
                }
            };
            let reserves = reserves && self.lineup.takes_place(claim, &server);
            let executor = &ticket.needs.executor;
            match self.lineup.reserved.last_mut() {
                _ if !reserves => {}
                Some(last) if ExecutorRequest { executors: 1, ..last.clone() } == *executor => {
                    last.executors += 1
                }
                _ => self.lineup.reserved.push(executor.clone()),
            }
            self.tickets.insert(claim.pod.clone(), ticket);
        }
        unbound
    }

    /// Tells the allocator of a driver that has had no node for `age`, and says whether it keeps a worker's place.
    fn ask_for_unbound(
        &mut self,
        state: &ClusterState,
        claim: &DriverRequest,
        needs: &Needs,
        age: Duration,
        unbound: &mut Unbound,
    ) -> bool {
        let group =
            group(GroupName::Driver(claim.pod.clone()), needs.driver.clone(), vec![held(&claim.pod, None)]);
        let is_new = age < BINDING;
        let fit = if is_new { Fit::Full } else { self.fits.get(&group.name).copied().unwrap_or(Fit::Full) };
        // One that a node has room for is kept off it by something of its own, such as a missing volume.
        if fit != Fit::Room {
            unbound.shapes.push(needs.driver.clone());
        }
        // The pods that it waits for may be ones that never end, such as a DaemonSet's.
        if fit != Fit::Full || age >= BINDING.max(state.cluster().drain_timeout) {
            self.lineup.stranded.push(Stranded { pod: claim.pod.clone(), age, group });
            return false;
        }
        self.lineup.groups.push(group);
        // Without a worker, the drivers that wait for room could take all that there is.
        let reserves = is_new || !unbound.any_needs_room;
        unbound.any_is_new |= is_new;
        unbound.any_needs_room = true;
        reserves
    }

    /// The claims that have not been admitted, in the order in which they are served.
    fn waiting_in_order<'a>(
        &mut self,
        state: &ClusterState<'a>,
        tickets: &mut BTreeMap<String, SizedRequest>,
    ) -> Vec<&'a DriverRequest> {
        let waiting = state
            .observed
            .claims
            .iter()
            .filter(|(claim, is_admitted)| !is_admitted && !self.lineup.misfits.contains_key(&claim.pod));
        let mut line: Vec<&DriverRequest> = waiting.map(|(claim, _)| &**claim).collect();
        if !self.overtaking.is_in_play(state.now) {
            return line;
        }
        for claim in &line {
            if let Some(ticket) = SizedRequest::of(state, claim, tickets.remove(&claim.pod)) {
                self.tickets.insert(claim.pod.clone(), ticket.clone());
                tickets.insert(claim.pod.clone(), ticket);
            }
        }
        let needs_of = |claim: &DriverRequest| tickets.get(&claim.pod).map(|ticket| &ticket.needs);
        let mut servable: Vec<&Needs> = line.iter().filter_map(|claim| needs_of(claim)).collect();
        servable.dedup();
        servable.retain(|needs| needs.misfit(state, &self.bounds).is_none());
        self.overtaking.restore(&servable, state.cluster().drain_timeout, state.now);
        // The line has only just opened if it was last told one of these, so its head has not had its chance.
        let is_over = |why: &&Explanation| {
            [Reason::ClusterNotReady, Reason::Updating, Reason::Draining].contains(&why.reason)
        };
        if let Some(why) = self.answers.told().filter(|why| !is_over(why)) {
            let listed = state.workers.iter().filter_map(|worker| worker.listed);
            let present = Circumstances {
                generation: state.cluster().generation,
                cores_in_use: listed.map(|worker| worker.cores_used).sum(),
                room_digest: self.room_digest,
            };
            self.overtaking.give_way(&servable, why, present, state.now);
        }
        line.sort_by_key(|claim| needs_of(claim).map(|needs| self.overtaking.rank(needs)));
        line
    }

    /// Makes candidates of the next claims in the line.
    fn call_next(
        &mut self,
        state: &ClusterState,
        line: Vec<&DriverRequest>,
        before: &mut BTreeMap<String, SizedRequest>,
        unbound: &Unbound,
    ) {
        let lineup = &mut self.lineup;
        let server = names::server(&state.cluster().name);
        let batch = if unbound.any_is_new { 0 } else { self.batch.max(1) };
        // The first that is not called, and how many are left with it.
        let mut next = None;
        let mut behind = 0;
        for (place, claim) in line.into_iter().enumerate() {
            let is_batch_full = lineup.candidates.len() == batch;
            if is_batch_full && next.is_some() && place >= answers::TOLD {
                behind += 1;
                continue;
            }
            let Some(ticket) = SizedRequest::of(state, claim, before.remove(&claim.pod)) else { continue };
            let needs = ticket.needs.clone();
            self.tickets.insert(claim.pod.clone(), ticket);
            if let Some(misfit) = needs.misfit(state, &self.bounds) {
                lineup.misfits.insert(claim.pod.clone(), misfit.explain(&needs, Claimant::of(claim, state)));
            } else if !is_batch_full && !unbound.shapes.contains(&needs.driver) {
                lineup.groups.push(group(GroupName::Driver(claim.pod.clone()), needs.driver, Vec::new()));
                lineup.candidates.push(claim.pod.clone());
                let executors = lineup.takes_place(claim, &server).into();
                lineup.wished.push(ExecutorRequest { executors, ..needs.executor });
            } else {
                next.get_or_insert(needs);
                behind += 1;
            }
        }
        // Shares follow demand, so the allocator also hears of those for whom the workers have room already.
        if let Some(Needs { driver, executor }) = next {
            let promised =
                lineup.reserved.iter().chain(&lineup.wished).map(|request| request.executors).sum();
            let wanted = free_places(state, &executor).saturating_sub(promised).min(behind);
            lineup.backlog = (wanted > 0)
                .then(|| GroupRequest { wanted, ..group(GroupName::DriverBacklog, driver, Vec::new()) });
        }
    }
}

impl AdmissionBatch {
    /// Whether the claim needs a place for an executor. The Connect `server` and all shared jobs need one between them.
    fn takes_place(&mut self, claim: &DriverRequest, server: &str) -> bool {
        if claim.pod == server {
            self.server_has_place = true;
        }
        !(claim.is_shared() && std::mem::replace(&mut self.server_has_place, true))
    }
}

fn has_or_awaits_executor(state: &ClusterState, application: &Application) -> bool {
    let page = state.snapshot().and_then(|snapshot| snapshot.applications.get(&application.id));
    application.cores > 0 || page.is_some_and(Page::is_short)
}

fn free_places(state: &ClusterState, executor: &ExecutorRequest) -> u32 {
    let listed = state.workers.iter().filter(|worker| worker.takes_slot()).filter_map(|worker| worker.listed);
    let places = listed.map(|worker| {
        let by_cores = worker.free_cores() / executor.cores_each.unwrap_or(1);
        by_cores.min(worker.free_memory_mib() / executor.memory_each_mib.max(1))
    });
    places.sum()
}

/// The applications that have asked for executors and not named their pod, since they are new or too many to be asked.
fn strangers<'a>(state: &'a ClusterState) -> impl Iterator<Item = &'a Application> {
    state.snapshot().into_iter().flat_map(|snapshot| {
        snapshot.unidentified().filter(|application| {
            let has_excuse = application.age_millis < UNIDENTIFIED_GRACE_MILLIS
                || !snapshot.applications.contains_key(&application.id);
            has_excuse && has_asked(snapshot, application)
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

fn group(name: GroupName, shape: Arc<PodRequirements>, workers: Vec<Held>) -> GroupRequest {
    let wanted = workers.len().max(1) as u32;
    GroupRequest { name, shape, wanted, headroom: 0, workers }
}

/// `Starting` is the one hold that the allocator never takes back.
fn held(pod: &str, node: Option<String>) -> Held {
    Held { pod: pod.into(), node, hold: Hold::Starting, requests: None }
}

/// One for each shape. Shares are worked out as if no pod ran, so it matters where they could.
fn bound_groups(
    state: &ClusterState,
    tickets: &BTreeMap<String, SizedRequest>,
) -> impl Iterator<Item = GroupRequest> {
    let mut shapes = Vec::<(Arc<PodRequirements>, Vec<Held>)>::new();
    for pod in state.drivers().filter(|pod| pod.node.is_some()) {
        let bare = || Arc::new(PodRequirements::requesting(pod.requests.iter().cloned().collect()));
        let shape = tickets.get(&pod.name).map_or_else(bare, |ticket| ticket.needs.driver.clone());
        let held = Held { requests: shape.other(&pod.requests), ..held(&pod.name, pod.node.clone()) };
        match shapes.iter_mut().find(|(known, _)| *known == shape) {
            Some((_, pods)) => pods.push(held),
            None => shapes.push((shape, vec![held])),
        }
    }
    shapes
        .into_iter()
        .enumerate()
        .map(|(number, (shape, pods))| group(GroupName::BoundDrivers(number), shape, pods))
}
