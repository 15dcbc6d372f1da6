//! From a survey to the slots that the cluster asks the allocator for.

use std::time::Duration;

use jiff::Timestamp;

use super::asks::{Asker, askers};
use super::memory::{GroupMemory, Trouble};
use super::survey::Worker;
use super::{Container, Memory, Survey, elapsed};
use crate::allocator::{GroupRequest, Held, Hold, Request, Shape};
use crate::api::cluster::Policy;
use crate::api::reason::{Reason, WorkerState};
use crate::api::valid::Group;
use crate::autoscaler::need::{Offer, Room, Supply, need};
use crate::autoscaler::reserve::{Part, Stock, parts};
use crate::autoscaler::{Demand, DemandSettings, StepInputs, Wanted};
use crate::spark::Snapshot;

/// The last group has nothing to fall through to, and a node autoscaler needs its Pending pods back.
const LAST_GROUP_REST: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));
const LONGEST_REST: Duration = Duration::from_secs(1800);

pub struct Want<'a> {
    pub request: Request,
    pub(super) askers: Vec<Asker<'a>>,
    /// Workers needed beyond what the open groups may have.
    pub(super) beyond: u32,
}

pub fn want<'a>(survey: &Survey<'a>, memory: &mut Memory) -> Want<'a> {
    let (cluster, now) = (survey.cluster(), survey.now);
    for (index, kept) in memory.groups.iter_mut().enumerate() {
        rest_if_overdue(survey, index, kept);
    }
    let askers = survey.reading().map(|reading| askers(survey, reading, memory)).unwrap_or_default();
    let offer = |(group, kept): (&Group, &GroupMemory)| Offer {
        worker: room(group),
        max: group.max,
        open: !kept.rests(now),
    };
    let mut offers: Vec<_> = cluster.groups.iter().zip(&memory.groups).map(offer).collect();
    // The last group keeps its claim while it backs off, or a cluster would lose its turn by waiting for it.
    if let Some(last) = offers.last_mut() {
        last.open = true;
    }
    let asks: Vec<_> = askers.iter().filter_map(|asker| asker.ask).collect();
    // An executor of unknown size would seem to fit any scrap, but the master would have placed it there.
    let scraps = asks.iter().all(|ask| ask.cores_each.is_some());
    let supply = survey.workers.iter().filter_map(|worker| supply(survey, worker, &offers, scraps)).collect();
    let need = need(&offers, supply, &asks);

    // An uncapped application would take any idle worker that we kept.
    let uncapped =
        askers.iter().any(|asker| asker.finding.as_ref().is_some_and(|f| f.reason == Reason::Uncapped));
    let stocks: Vec<_> = (0..offers.len()).map(|at| stock(survey, at, offers[at], need.groups[at])).collect();
    let free = parts(if uncapped { 0 } else { cluster.autoscaler.min_free_workers }, &stocks);
    let mut groups = Vec::with_capacity(offers.len());
    for (index, (group, kept)) in cluster.groups.iter().zip(&mut memory.groups).enumerate() {
        if survey.reading().is_some() {
            kept.need = need.groups[index];
        }
        let mut wanted = choose(survey, index, kept, free[index]);
        if uncapped {
            wanted = Wanted { workers: (wanted.workers - wanted.headroom).max(group.min), headroom: 0 };
        }
        kept.wanted = Some(wanted);
        if cluster.stopping() {
            kept.wanted = None;
            wanted = Wanted { workers: 0, headroom: 0 };
        } else if !offers[index].open {
            let started = survey.group(index).filter(|w| w.is_live() && w.state > WorkerState::Stuck).count();
            wanted = Wanted { workers: wanted.workers.min(started as u32), headroom: 0 };
        }
        groups.push(GroupRequest {
            name: group.name.clone(),
            shape: survey.blueprint.shapes[index].clone(),
            wanted: wanted.workers,
            headroom: wanted.headroom,
            workers: held(survey, Some(index), &survey.blueprint.shapes[index]),
        });
    }
    // Workers of a removed group stay while they are busy, and must still count against the queue.
    let shape = survey.blueprint.shapes.first().cloned().unwrap_or_default();
    let workers = held(survey, None, &shape);
    if !workers.is_empty() {
        groups.push(GroupRequest { name: String::new(), shape, wanted: 0, headroom: 0, workers });
    }
    Want { request: Request { queue: cluster.queue.clone(), groups }, askers, beyond: need.beyond }
}

fn room(group: &Group) -> Room {
    Room { cores: group.cores, memory_mib: group.memory_mib }
}

/// Sets a group aside when it has failed for `startTimeout` to produce a worker.
fn rest_if_overdue(survey: &Survey, index: usize, kept: &mut GroupMemory) {
    let (groups, now) = (&survey.cluster().groups, survey.now);
    let (group, last) = (&groups[index], index + 1 == groups.len());
    let too_long = |since: &Timestamp| !last && elapsed(*since, now) > group.start_timeout;
    let overdue = survey.group(index).find(|worker| !worker.outdated && survey.is_overdue(worker));
    let why = match (overdue.map(|worker| &worker.pod.container), &kept.trouble) {
        _ if kept.rests(now) => return,
        (Some(Container::Stuck(why)), _) => why,
        // Such a worker is not ours to stop, so resting the only group left would block it for good.
        (Some(Container::Running { .. }), _) if last => return,
        (Some(Container::Running { .. }), _) => "it runs, but the master does not list it",
        (Some(_), _) => "its container did not start",
        (None, Some(trouble)) if too_long(&trouble.since) => &trouble.finding.message,
        _ if kept.crowded_since.as_ref().is_some_and(too_long) => "no node had room",
        _ => return,
    };
    let message =
        format!("group {} backs off: a worker did not start within startTimeout: {why}", group.name);
    let waits =
        if last { LAST_GROUP_REST } else { (group.start_timeout, LONGEST_REST.max(group.start_timeout)) };
    kept.rest = Some(Trouble::again(kept.rest.take(), Reason::StartTimeout.because(message), now, waits));
    kept.trouble = None;
    kept.crowded_since = None;
}

/// Starting workers count as supply. Fenced ones do not.
fn supply(survey: &Survey, worker: &Worker, offers: &[Offer], scraps: bool) -> Option<Supply> {
    let nothing = Room { cores: 0, memory_mib: 0 };
    let (free, pinned) = match (worker.state, worker.listed) {
        _ if !worker.is_live() => return None,
        (WorkerState::Busy, _) if !scraps => (nothing, true),
        (state, Some(listed)) => {
            let cores = listed.cores.saturating_sub(listed.cores_used);
            let free = Room { cores, memory_mib: listed.memory_mib.saturating_sub(listed.memory_used_mib) };
            (free, state != WorkerState::Idle)
        }
        (WorkerState::Unknown, _) => (nothing, true),
        _ if survey.is_overdue(worker) => (nothing, worker.pod.is_running()),
        (state, None) => {
            let offer = offers[worker.group?];
            (offer.open || state == WorkerState::Starting)
                .then_some((offer.worker, survey.is_replacement(worker)))?
        }
    };
    Some(Supply { group: worker.group, free, pinned })
}

fn stock(survey: &Survey, index: usize, offer: Offer, need: u32) -> Stock {
    let count = |starting| survey.group(index).filter(|w| w.is_live() && w.is_starting() == starting).count();
    Stock {
        open: offer.open,
        max: offer.max,
        registered: count(false) as u32,
        starting: count(true) as u32,
        need,
    }
}

/// Runs the policy for one group.
fn choose(survey: &Survey, index: usize, kept: &mut GroupMemory, free: Part) -> Wanted {
    let (group, settings) = (&survey.cluster().groups[index], &survey.cluster().autoscaler);
    let existing = survey.group(index).filter(|worker| worker.is_live()).count() as u32;
    let exactly = |workers: u32| Wanted { workers: workers.clamp(group.min, group.max), headroom: 0 };
    let held = kept.wanted.map_or(existing, |wanted| wanted.workers);
    if settings.paused || settings.policy != Policy::Demand || survey.cluster().stopping() {
        kept.demand = None;
    }
    match (survey.reading(), settings.policy) {
        _ if settings.paused || survey.cluster().stopping() => exactly(held),
        (None, _) => {
            if let Some(demand) = &mut kept.demand {
                demand.blind(existing);
            }
            exactly(held)
        }
        (Some(reading), Policy::Step) => exactly(step(survey, reading, held, kept).unwrap_or(held)),
        (Some(_), Policy::Demand) => {
            let min_free = free.min_free();
            let settings =
                DemandSettings { window: settings.window, min: group.min, max: group.max, min_free };
            let demand = kept.demand.get_or_insert_with(|| Demand::new(existing));
            let wanted = demand.observe(elapsed(Timestamp::UNIX_EPOCH, survey.now), kept.need, &settings);
            free.added_to(wanted, kept.need)
        }
    }
}

/// The rule counts in periods, so rounds that an event brought forward do not step.
fn step(survey: &Survey, reading: &Snapshot, slots: u32, kept: &mut GroupMemory) -> Option<u32> {
    let cluster = survey.cluster();
    if kept.stepped.is_some_and(|at| elapsed(at, survey.now) < cluster.autoscaler.period.mul_f32(0.9)) {
        return None;
    }
    kept.stepped = Some(survey.now);
    let running = survey.running();
    let inputs = StepInputs {
        slots,
        max: cluster.groups[0].max,
        running,
        planned: slots.saturating_sub(running),
        alive: reading.master.alive().count() as u32,
        busy: reading.master.alive().filter(|worker| worker.cores_used > 0).count() as u32,
        waiting: reading.master.waiting().count() as u32,
    };
    kept.step.decide(&inputs, &cluster.autoscaler.step)
}

fn held(survey: &Survey, group: Option<usize>, shape: &Shape) -> Vec<Held> {
    let may_stop = survey.fresh_until.is_some() && !survey.cluster().autoscaler.paused;
    let mut workers: Vec<_> = survey.workers.iter().filter(|worker| worker.group == group).collect();
    workers.sort_by_key(|worker| worker.quiet_since);
    let held = |worker: &Worker| Held {
        pod: worker.pod.name.clone(),
        node: worker.pod.node.clone(),
        requests: shape.other(&worker.pod.requests),
        hold: match worker.state {
            _ if !worker.is_live() => Hold::Leaving,
            _ if survey.is_replacement(worker) => Hold::Busy,
            _ if worker.is_starting() => Hold::Starting,
            WorkerState::Idle if may_stop => Hold::Idle,
            _ => Hold::Busy,
        },
    };
    workers.into_iter().map(held).collect()
}
