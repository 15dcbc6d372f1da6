//! Which runs a schedule makes, ends and deletes: no client, no clock and no await.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use tidepool_api::application::{Application, ApplicationStatus, Concurrency, Timetable};
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_api::reason::{Explanation, Reason};

use super::manifest;
use super::runs::{Driver, RunView};
use crate::application::run::span;
use crate::runtime::clock::after;

/// How many runs that have ended are kept, unless `ttl` says how long each stays.
const KEPT: usize = 3;
/// Under `Allow`, how many runs may wait for their first driver. They would all start at once.
const MOST_WAITING: usize = 3;

/// The Application with the schedule, as a round finds it.
pub struct Parent<'a> {
    pub object: &'a Application,
    pub status: &'a ApplicationStatus,
    pub concurrency: Concurrency,
    pub timetable: Result<&'a Timetable, &'a Invalid>,
    /// By the clock that never steps, which measures how long things have taken.
    pub now: Timestamp,
    /// The same moment by the wall clock, which cron follows.
    pub wall: Timestamp,
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// Runs that have ended, and are deleted.
    pub expired: Vec<&'a RunView>,
    /// Runs without a driver that are ended. What takes their place is made in the next round.
    pub abandoned: Vec<Abandon<'a>>,
    pub create: Option<NewRun>,
    /// Runs that are deleted once the new one exists.
    pub replaced: Vec<&'a RunView>,
    /// Why no run is made, although one is due.
    pub held_back: Option<Explanation>,
}

#[derive(Debug)]
pub struct Abandon<'a> {
    pub run: &'a RunView,
    pub why: Explanation,
}

#[derive(Debug)]
pub struct NewRun {
    pub object: Application,
    /// The earliest of the times that it stands for. `None` if it takes the place of an outdated run.
    pub due: Option<Timestamp>,
}

impl Parent<'_> {
    /// `None` while the schedule is suspended or invalid.
    pub fn due_after(&self, time: Timestamp) -> Option<Timestamp> {
        if self.object.spec.suspend {
            return None;
        }
        self.timetable.ok()?.next_after(time)
    }

    /// The first time for which no run has been made. It may have passed.
    pub fn next_time(&self) -> Option<Timestamp> {
        let created = self.object.metadata.creation_timestamp.as_ref();
        let since = self.status.last_schedule_time.as_ref().or(created);
        self.due_after(since.map_or(self.wall, |time| time.0))
    }

    pub fn expiry(&self, run: &RunView) -> Option<Timestamp> {
        Some(after(run.end_time()?, self.ttl()?))
    }

    fn ttl(&self) -> Option<Duration> {
        span(self.object.spec.ttl.as_ref())
    }

    /// The name of the run that takes this one's place, if this one was ended because it was outdated.
    fn successor(&self, run: &RunView) -> Option<String> {
        run.has_reason(Reason::SpecChanged).then(|| manifest::name_of_successor(self.object, &run.name()))
    }
}

pub fn plan<'a>(parent: &Parent, runs: &'a [RunView]) -> Plan<'a> {
    let mut plan = Plan { expired: expired(parent, runs), ..Plan::default() };
    let Some(next_time) = parent.next_time() else { return plan };

    let mut successors = runs.iter().filter_map(|run| Some((run, parent.successor(run)?)));
    if let Some((outdated, name)) = successors.find(|(_, name)| !parent.status.runs.contains(name)) {
        let time = outdated.object.annotations().get(names::SCHEDULED_TIME).cloned();
        plan.create = Some(NewRun { object: manifest::run(parent.object, &name, time), due: None });
        return plan;
    }

    let active: Vec<_> = runs.iter().filter(|run| run.end_time().is_none()).collect();
    if parent.wall < next_time {
        plan.abandoned = active.iter().filter_map(|run| remade_after_edit(parent, run)).collect();
        return plan;
    }
    if parent.concurrency == Concurrency::Replace {
        plan.replaced = active;
    } else {
        plan.abandoned = active.iter().filter_map(|run| superseded(parent, run)).collect();
        if !plan.abandoned.is_empty() {
            return plan;
        }
        plan.held_back = held_back(parent.concurrency, &active);
        if plan.held_back.is_some() {
            return plan;
        }
    }
    // However many times were missed, they make one run.
    let name = manifest::name_for_time(parent.object, next_time);
    let time = parent.timetable.ok().map(|timetable| timetable.show(next_time));
    plan.create = Some(NewRun { object: manifest::run(parent.object, &name, time), due: Some(next_time) });
    plan
}

fn expired<'a>(parent: &Parent, runs: &'a [RunView]) -> Vec<&'a RunView> {
    let mut expired = Vec::new();
    let mut ended = Vec::new();
    for run in runs.iter().filter(|run| run.end_time().is_some()) {
        match parent.successor(run) {
            // An outdated run is the only record that its successor is owed, so it stays exactly that long.
            Some(successor) if parent.status.runs.contains(&successor) => expired.push(run),
            Some(_) => {}
            None => ended.push(run),
        }
    }
    if parent.ttl().is_some() {
        ended.retain(|run| parent.expiry(run).is_some_and(|expiry| expiry <= parent.now));
    } else {
        ended.truncate(ended.len().saturating_sub(KEPT));
    }
    expired.extend(ended);
    expired
}

/// An edit of the parent may be the fix for a run that has not started, so that run is made again from the new spec.
/// A run that has had a driver is not, since its program would then run twice for one time.
fn remade_after_edit<'a>(parent: &Parent, run: &'a RunView) -> Option<Abandon<'a>> {
    let has_not_started = run.is_first_attempt() && run.driver(parent.now) != Driver::MayRun;
    if !has_not_started || !manifest::is_outdated(parent.object, &run.object) {
        return None;
    }
    let successor = manifest::name_of_successor(parent.object, &run.name());
    let message =
        format!("its schedule was edited before its driver started, so {successor} takes its place");
    Some(Abandon { run, why: Reason::SpecChanged.because(message) })
}

/// When a later time is due, a run without a driver gives way to it if the new run may fare better.
fn superseded<'a>(parent: &Parent, run: &'a RunView) -> Option<Abandon<'a>> {
    let gives_way = match run.driver(parent.now) {
        Driver::MayRun => false,
        Driver::CannotStart => true,
        Driver::Waits => {
            let has_had_its_chance = run.is_first_attempt() || run.is_retry_overdue(parent.now);
            has_had_its_chance && manifest::is_outdated(parent.object, &run.object)
        }
    };
    if !gives_way {
        return None;
    }
    let message =
        format!("it could not start a driver before the next run was due. It was {}", run.describe());
    Some(Abandon { run, why: Reason::Superseded.because(message) })
}

fn held_back(concurrency: Concurrency, active: &[&RunView]) -> Option<Explanation> {
    if concurrency == Concurrency::Forbid {
        let message = format!(
            "a run is due, but {} has not ended and spec.schedule.concurrency is Forbid",
            active.first()?.name()
        );
        return Some(Reason::RunActive.because(message));
    }
    let waiting: Vec<_> = active.iter().filter(|run| run.is_yet_to_start()).collect();
    if waiting.len() < MOST_WAITING {
        return None;
    }
    let message = format!(
        "a run is due, but {} earlier runs have yet to start: see why {} waits",
        waiting.len(),
        waiting[0].name()
    );
    Some(Reason::RunsWaiting.because(message))
}
