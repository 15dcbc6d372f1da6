//! What a schedule says of itself once its plan has been carried out: its status, its events and its booking.

use std::iter::successors;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tidepool_api::application::{ApplicationStatus, Concurrency, Phase};
use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::time::elapsed;

use super::plan::{Parent, Plan};
use super::runs::RunView;
use crate::application::run::set_phase;
use crate::cluster::drivers::STARTUP_WINDOW;
use crate::runtime::clock::{after, whole_seconds};
use crate::runtime::conditions::Conditions;
use crate::runtime::events::Note;

/// The condition that holds while a run is due and has not been made.
const OVERDUE: &str = "Overdue";
/// The time between rounds while a run goes on or is refused.
const PERIOD: Duration = Duration::from_secs(1);
/// Timers notice neither a step of the wall clock nor a suspended machine, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);
/// Missed times are counted one by one, and no further than this.
const MOST_COUNTED: usize = 1000;

/// What came of making the plan's new run.
#[derive(Debug, PartialEq)]
pub enum Creation {
    NotWanted,
    Made,
    Refused(Explanation),
    /// Another Application has its name.
    NameTaken,
}

pub struct Report {
    pub status: ApplicationStatus,
    /// The events to publish if the status is stored.
    pub notes: Vec<Note>,
    pub booking: Option<Booked>,
    /// When the next round is due, by the clock that never steps.
    pub again: Option<Timestamp>,
}

/// The executors for which workers start ahead of a run.
#[derive(Debug, PartialEq)]
pub struct Booked {
    /// By the clock that never steps.
    pub due: Timestamp,
    pub executors: u32,
}

pub fn report(parent: &Parent, runs: &[RunView], plan: &Plan, creation: &Creation) -> Report {
    let is_made = *creation == Creation::Made;
    let is_among = |run: &RunView, others: &[&RunView]| others.iter().any(|other| std::ptr::eq(*other, run));
    let is_deleted =
        |run: &RunView| is_among(run, &plan.expired) || (is_made && is_among(run, &plan.replaced));
    let staying: Vec<_> = runs.iter().filter(|run| !is_deleted(run)).collect();
    let latest = if is_made {
        Some(ApplicationStatus::default())
    } else {
        staying.last().map(|run| run.status.clone())
    };
    let is_latest_active = latest.as_ref().is_some_and(|latest| latest.end_time.is_none());

    let mut status = latest.unwrap_or_else(|| remembered(parent.status));
    status.observed_generation = parent.object.metadata.generation.unwrap_or_default();
    status.runs = staying.iter().map(|run| run.name()).collect();
    let mut ended = runs.iter().rev().filter(|run| run.end_time().is_some());
    status.expected_executors =
        ended.find_map(|run| run.status.first_executors).or(parent.status.expected_executors);
    status.last_schedule_time = parent.status.last_schedule_time.clone();
    status.next_schedule_time = parent.next_time().map(Time);

    let mut notes = Vec::new();
    if let Some(new) =
        plan.create.as_ref().filter(|_| matches!(creation, Creation::Made | Creation::NameTaken))
    {
        let name = new.object.name_any();
        if let Some(due) = new.due {
            status.last_schedule_time = Some(Time(whole_seconds(parent.wall)));
            status.next_schedule_time = parent.due_after(parent.wall).map(Time);
            notes.extend(missed(parent, due, &name));
        }
        if !is_made {
            let message = format!("A run is skipped, because another Application has its name, {name}");
            notes.push(warning(&Reason::NameTaken.because(message)));
        }
        // A name that is taken is listed for one round too, so that it is no longer owed.
        status.runs.push(name);
    }

    let refusal = match creation {
        Creation::Refused(why) => Some(why),
        _ => None,
    };
    set_schedule_phase(parent, &mut status, is_latest_active, refusal);
    if let Some(why) = refusal.or(plan.held_back.as_ref()) {
        let previous = &parent.status.conditions;
        if !previous.iter().any(|before| before.type_ == OVERDUE && before.reason == why.reason.name()) {
            notes.push(warning(why));
        }
        let conditions = Conditions { previous, generation: None, now: parent.now };
        status.conditions.push(conditions.make(OVERDUE, true, why.reason.name(), why.message.clone()));
    }
    crate::application::warnings::warn(parent.object, parent.status, &mut status, parent.now);

    let has_active_run = staying.iter().any(|run| run.end_time().is_none());
    let is_blocked = has_active_run && parent.concurrency == Concurrency::Forbid;
    let expects_next_run = plan.create.is_none() && plan.held_back.is_none() && !is_blocked;
    let booking = booking(parent, &status, is_latest_active, expects_next_run);
    let again = next_wake(parent, &status, &staying, has_active_run || plan.create.is_some());
    Report { status, notes, booking, again }
}

/// The event for a run that its schedule has ended.
pub fn abandoned(run: &RunView, why: &Explanation) -> Note {
    Note {
        warning: why.reason != Reason::SpecChanged,
        text: format!("The run {} is given up: {}", run.name(), why.message),
        ..warning(why)
    }
}

/// What is shown when no run is left: how the last one ended, without what the schedule said of itself.
fn remembered(stored: &ApplicationStatus) -> ApplicationStatus {
    let mut status = stored.clone();
    let own_reasons = [Reason::InvalidSpec.name(), Reason::CreateRefused.name()];
    if status.end_time.is_none() || own_reasons.contains(&status.reason.as_str()) {
        status.reason.clear();
        status.message.clear();
    }
    status
}

fn set_schedule_phase(
    parent: &Parent,
    status: &mut ApplicationStatus,
    is_latest_active: bool,
    refusal: Option<&Explanation>,
) {
    if let Err(invalid) = parent.timetable {
        status.conditions = parent.status.conditions.clone();
        set_phase(status, Phase::Failed, Some(Reason::InvalidSpec.because(invalid.to_string())), parent.now);
        return;
    }
    // A schedule is never `Complete` or `Failed` because one of its runs is.
    status.conditions.clear();
    if let Some(why) = refusal {
        if !is_latest_active {
            status.phase = Phase::Waiting;
        }
        status.reason = why.reason.name().into();
        status.message = why.message.clone();
    } else if !is_latest_active {
        status.phase = if parent.object.spec.suspend { Phase::Suspended } else { Phase::Scheduled };
    }
}

/// The event for a run that stands for more times than one.
fn missed(parent: &Parent, due: Timestamp, run: &str) -> Option<Note> {
    let times = successors(Some(due), |time| parent.due_after(*time));
    let count = times.take_while(|time| *time <= parent.wall).take(MOST_COUNTED).count();
    if count < 2 {
        return None;
    }
    let or_more = if count == MOST_COUNTED { " or more" } else { "" };
    let message = format!("{count}{or_more} runs have been due since {due}, and are merged into one, {run}");
    Some(warning(&Reason::RunsMissed.because(message)))
}

fn warning(why: &Explanation) -> Note {
    Note {
        warning: true,
        action: "Schedule".into(),
        reason: why.reason.name().into(),
        text: why.message.clone(),
    }
}

fn booking(
    parent: &Parent,
    status: &ApplicationStatus,
    is_latest_active: bool,
    expects_next_run: bool,
) -> Option<Booked> {
    let expected = status.expected_executors?;
    let began = status.last_schedule_time.as_ref().map(|time| time.0);
    if is_latest_active && began.is_some_and(|began| parent.wall < after(began, STARTUP_WINDOW)) {
        // From its first moment a run has a place for one executor.
        let executors = expected.saturating_sub(status.first_executors.unwrap_or(1));
        return Some(Booked { due: parent.now, executors });
    }
    let next = status.next_schedule_time.as_ref().filter(|_| expects_next_run)?;
    Some(Booked { due: after(parent.now, elapsed(parent.wall, next.0)), executors: expected })
}

fn next_wake(
    parent: &Parent,
    status: &ApplicationStatus,
    runs: &[&RunView],
    is_busy: bool,
) -> Option<Timestamp> {
    let mut times: Vec<_> = runs.iter().filter_map(|run| parent.expiry(run)).collect();
    if let Some(next) = &status.next_schedule_time {
        times.push(after(parent.now, elapsed(parent.wall, next.0).min(LONGEST_SLEEP)));
    }
    if is_busy {
        times.push(after(parent.now, PERIOD));
    }
    times.into_iter().filter(|time| *time > parent.now).min()
}
