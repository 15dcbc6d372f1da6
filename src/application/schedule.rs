//! An Application with a schedule makes an Application for each run, and shows the latest as its own status.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::run::{Run, say, span};
use crate::api::application::{
    Application, ApplicationSpec, ApplicationStatus, Concurrency, Phase, Schedule, Timetable,
    ValidApplication,
};
use crate::api::reason::Reason;
use crate::api::valid::Invalid;
use crate::api::{ObjectKey, names};
use crate::cluster::drivers::{self, Booking, OPENING};
use crate::pods::controller_uid;
use crate::runtime::clock::{after, whole_seconds};
use crate::runtime::kubernetes::{Error, creating};
use crate::runtime::owner::Owner;

/// Runs that have ended, unless `ttl` says how long each stays.
const KEPT: usize = 3;
/// While a run goes on.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
struct Plan {
    delete: Vec<usize>,
    create: Option<Application>,
    status: ApplicationStatus,
    again: Option<Timestamp>,
    /// When, and how many executors.
    booking: Option<(Timestamp, u32)>,
}

/// Returns when it next has something to do. A run is named after the time that follows from the stored status, and
/// deleted only once a later status has it, so none is made twice.
pub async fn reconcile(
    owner: &Owner<'_, Application>,
    run: &Run<'_>,
    schedule: &Schedule,
    valid: Result<Arc<ValidApplication>, Invalid>,
    book: impl FnOnce(Option<Booking>),
) -> Result<Option<Timestamp>, Error> {
    let (api, mut runs) = (owner.kubernetes.typed::<Application>(&owner.key.namespace), Vec::new());
    for name in &run.status.runs {
        let found = match owner.cache.object(&ObjectKey::new(&owner.key.namespace, name)) {
            Some(cached) => cached.0.as_ref().ok().cloned(),
            None => owner.kubernetes.call(api.get_opt(name)).await?,
        };
        runs.extend(found.filter(|it| controller_uid(&it.metadata) == owner.metadata.uid));
    }
    let timetable = valid.clone().and_then(|_| Timetable::try_from(schedule));
    let plan = plan(run, schedule.concurrency, timetable.as_ref(), &runs);
    book(valid.ok().zip(plan.booking).map(|(application, (due, executors))| Booking {
        application,
        due,
        executors,
    }));
    for run in plan.delete.iter().map(|at| &runs[*at]) {
        owner.delete_object(&run.name_any(), &run.uid().unwrap_or_default()).await?;
    }
    if let Some(new) = &plan.create {
        match owner.kubernetes.call(api.create(&creating(), new)).await {
            Err(Error::Refused(status)) if status.is_already_exists() => {}
            reply => drop(reply?),
        }
    }
    if plan.status != *run.status {
        owner.advance_status(&plan.status).await?;
    }
    Ok(plan.again)
}

fn plan(
    &Run { object, status, now }: &Run,
    concurrency: Concurrency,
    timetable: Result<&Timetable, &Invalid>,
    runs: &[Application],
) -> Plan {
    let end = |at: &usize| Some(runs[*at].status.as_ref()?.end_time.as_ref()?.0);
    let (ended, active): (Vec<_>, Vec<_>) = (0..runs.len()).partition(|at| end(at).is_some());
    let ttl = span(object.spec.ttl.as_ref());
    let expiry = |at: &usize| Some(after(end(at)?, ttl?));
    let mut delete: Vec<_> = match ttl {
        Some(_) => ended.iter().copied().filter(|at| expiry(at) <= Some(now)).collect(),
        None => ended[..ended.len().saturating_sub(KEPT)].into(),
    };

    // However many times were missed, they make one run.
    let mut last = status.last_schedule_time.clone();
    let since = last.as_ref().or(object.metadata.creation_timestamp.as_ref()).map_or(now, |time| time.0);
    let due_after = |time| timetable.ok().filter(|_| !object.spec.suspend)?.next_after(time);
    let may_start = active.is_empty() || concurrency != Concurrency::Forbid;
    let create = due_after(since).filter(|due| *due <= now && may_start).map(|due| new_run(object, due));
    if create.is_some() {
        last = Some(Time(whole_seconds(now)));
        delete.extend(active.iter().filter(|_| concurrency == Concurrency::Replace));
    }
    let next = due_after(if create.is_some() { now } else { since });

    let staying = || (0..runs.len()).filter(|at| !delete.contains(at)).map(|at| &runs[at]).chain(&create);
    let latest = staying().last().map(|run| run.status.clone().unwrap_or_default());
    let wanted_by = |at: &usize| runs[*at].status.as_ref()?.first_executors;
    let expected = ended.iter().rev().find_map(wanted_by).or(status.expected_executors);
    // From its first moment a run has a place for one executor.
    let opening = last.as_ref().map(|time| time.0).filter(|began| now < after(*began, OPENING));
    let booking = match latest.as_ref().filter(|it| it.end_time.is_none()).zip(opening) {
        Some((run, began)) => {
            expected.map(|all| (began, all.saturating_sub(run.first_executors.unwrap_or(1))))
        }
        None => next.filter(|_| may_start && create.is_none()).zip(expected),
    };
    let mut shown = ApplicationStatus {
        observed_generation: object.metadata.generation.unwrap_or_default(),
        runs: staying().map(ResourceExt::name_any).collect(),
        expected_executors: expected,
        last_schedule_time: last,
        next_schedule_time: next.map(Time),
        conditions: status.conditions.clone(),
        ..latest.clone().unwrap_or_else(|| status.clone())
    };
    let is_between_runs = latest.is_none_or(|latest| latest.end_time.is_some());
    match timetable {
        Err(invalid) => {
            say(&mut shown, Phase::Failed, Some(Reason::InvalidSpec.because(invalid.to_string())), now)
        }
        Ok(_) => {
            let resting = if object.spec.suspend { Phase::Suspended } else { Phase::Scheduled };
            (shown.phase, shown.conditions) =
                (if is_between_runs { resting } else { shown.phase }, Vec::new());
            if is_between_runs && shown.end_time.is_none() {
                (shown.reason, shown.message) = Default::default();
            }
        }
    }
    let watches = (!active.is_empty() || create.is_some()).then(|| now + PERIOD);
    let again = ended.iter().filter_map(expiry).chain(next).chain(watches).filter(|time| *time > now).min();
    Plan { delete, create, status: shown, again, booking }
}

fn new_run(object: &Application, due: Timestamp) -> Application {
    let name = object.name_any();
    let spec = ApplicationSpec { schedule: None, ttl: None, ..object.spec.clone() };
    let mut run = Application::new(&format!("{name}-{}", due.as_second() / 60), spec);
    run.metadata.owner_references = Some(vec![drivers::owner(&name, &object.uid().unwrap_or_default())]);
    run.labels_mut().insert(names::SCHEDULE.into(), name);
    run
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tidepool_testkit::{merged, typed};

    use super::*;

    /// For an hourly Application that last ran at hour 1, and has these runs. Each may have ended at that hour.
    fn at_hour(hour: f64, spec: Value, ends: &[bool]) -> (Vec<usize>, Option<String>, Phase) {
        let time = |hour: f64| Timestamp::from_second((hour * 3600.0) as i64).unwrap();
        let base = json!({"cluster": "etl", "main": "a.py", "schedule": {"cron": "@hourly"}});
        let object = Application::new("a", typed(merged(base, spec)));
        let run = |has_ended: &bool| {
            let status = typed(json!({"phase": "Running", "endTime": has_ended.then(|| time(1.0))}));
            Application { status, ..object.clone() }
        };
        let (schedule, status) =
            (object.spec.schedule.as_ref().unwrap(), typed(json!({"lastScheduleTime": time(1.0)})));
        let runs: Vec<_> = ends.iter().map(run).collect();
        let run = Run { object: &object, status: &status, now: time(hour) };
        let plan = plan(&run, schedule.concurrency, Timetable::try_from(schedule).as_ref(), &runs);
        (plan.delete, plan.create.map(|run| run.name_any()), plan.status.phase)
    }

    #[test]
    fn workers_are_booked_for_what_the_last_run_began_with_until_the_next_has_asked() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let ended = || json!({"endTime": time(3700), "firstExecutors": 5});
        for (now, last, spec, runs, expected) in [
            (7000, 3600, json!({}), vec![ended()], Some((7200, 5))),
            (7000, 3600, json!({}), vec![], Some((7200, 2))),
            (7000, 3600, json!({"suspend": true}), vec![ended()], None),
            (7000, 3600, json!({}), vec![json!({})], None),
            (7200, 3600, json!({}), vec![ended()], Some((7200, 4))),
            (7210, 7200, json!({}), vec![ended(), json!({"firstExecutors": 3})], Some((7200, 2))),
            (7260, 7200, json!({}), vec![ended(), json!({"firstExecutors": 3})], None),
        ] {
            let base = json!({"cluster": "etl", "main": "a.py", "schedule": {"cron": "@hourly"}});
            let object = Application::new("a", typed(merged(base, spec)));
            let runs = Vec::from_iter(
                runs.into_iter().map(|it| Application { status: typed(it), ..object.clone() }),
            );
            let status = typed(json!({"lastScheduleTime": time(last), "expectedExecutors": 2}));
            let timetable = Timetable::try_from(object.spec.schedule.as_ref().unwrap());
            let run = Run { object: &object, status: &status, now: time(now) };
            let booking = plan(&run, Concurrency::Forbid, timetable.as_ref(), &runs).booking;
            assert_eq!(booking.map(|(due, executors)| (due.as_second(), executors)), expected, "at {now}");
        }
    }

    #[test]
    fn runs_are_made_once_when_due_and_kept_for_a_while() {
        let (next, with) =
            (|| Some("a-120".to_owned()), |concurrency| json!({"schedule": {"concurrency": concurrency}}));
        for (hour, spec, ends, expected) in [
            (1.9, json!({}), &[true][..], (vec![], None, Phase::Scheduled)),
            (9.5, json!({}), &[true], (vec![], next(), Phase::Waiting)),
            (2.0, json!({}), &[false], (vec![], None, Phase::Running)),
            (2.0, with("Allow"), &[false], (vec![], next(), Phase::Waiting)),
            (2.0, with("Replace"), &[true, false], (vec![1], next(), Phase::Waiting)),
            (2.0, json!({"suspend": true}), &[], (vec![], None, Phase::Suspended)),
            (1.5, json!({}), &[true; 5], (vec![0, 1], None, Phase::Scheduled)),
            (1.5, json!({"ttl": "30m"}), &[true, false], (vec![0], None, Phase::Running)),
            (2.0, json!({"schedule": {"cron": "soon"}}), &[], (vec![], None, Phase::Failed)),
        ] {
            assert_eq!(at_hour(hour, spec.clone(), ends), expected, "{spec} at {hour}");
        }
    }
}
