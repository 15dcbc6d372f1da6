//! An Application with a schedule makes an Application for each run, and shows the latest as its own status.
//!
//! [`plan`] and [`status`] decide, and this file carries their decisions out. A run's name follows from the stored
//! status, and a run is deleted only once a later status lists it, so no run is made twice.

mod manifest;
mod plan;
mod runs;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tidepool_api::ObjectKey;
use tidepool_api::application::{Application, Schedule, Timetable, ValidApplication};
use tidepool_api::field::Invalid;
use tidepool_api::reason::Reason;
use tidepool_client::pods::controller_uid;
use tidepool_client::pods::driver_pod_name;
use tidepool_common::backoff::Waits;

use self::plan::{Abandon, NewRun, Parent, Plan};
use self::runs::RunView;
use self::status::Creation;
use super::run::Run;
use crate::cluster::drivers::ScheduledDemand;
use crate::runtime::backoff::Failure;
use crate::runtime::clock::Clock;
use crate::runtime::events::publish;
use crate::runtime::kubernetes::{Error, creating};
use crate::runtime::writer::{Outcome, Writer};

/// The waits between tries to make a run that Kubernetes refuses.
const RETRY: Waits = (Duration::from_secs(1), Duration::from_secs(30));

/// Returns when it next has something to do. `refusal` keeps the last refusal of a run from round to round.
pub async fn reconcile(
    writer: &Writer<'_, Application>,
    run: &Run<'_>,
    schedule: &Schedule,
    valid: Result<Arc<ValidApplication>, Invalid>,
    clock: &dyn Clock,
    refusal: &mut Option<Failure>,
    book: impl FnOnce(Option<ScheduledDemand>),
) -> Result<Option<Timestamp>, Error> {
    let timetable = valid.clone().and_then(|_| Timetable::try_from(schedule));
    let parent = Parent {
        object: run.object,
        status: run.status,
        concurrency: schedule.concurrency,
        timetable: timetable.as_ref(),
        now: run.now,
        wall: clock.wall(run.now),
    };
    let runs = read_runs(writer, &run.status.runs).await?;
    let plan = plan::plan(&parent, &runs);

    // Runs that have ended go first, since they count against a quota too.
    delete(writer, &plan.expired).await?;
    for abandoned in &plan.abandoned {
        abandon(writer, &parent, abandoned, clock).await?;
    }
    let creation = create_unless_refused_lately(writer, &plan, refusal, run.now).await?;
    if creation == Creation::Made {
        delete(writer, &plan.replaced).await?;
    }

    let report = status::report(&parent, &runs, &plan, &creation);
    book(valid.ok().zip(report.booking).map(|(application, booked)| ScheduledDemand {
        application,
        due: booked.due,
        executors: booked.executors,
    }));
    if report.status != *run.status && writer.advance_status(&report.status).await? {
        for note in report.notes {
            publish(writer.kubernetes, run.object.object_ref(&()), note, clock.now()).await;
        }
    }
    Ok(report.again)
}

async fn read_runs(writer: &Writer<'_, Application>, names: &[String]) -> Result<Vec<RunView>, Error> {
    let api = writer.kubernetes.typed::<Application>(&writer.key.namespace);
    let mut runs = Vec::new();
    for name in names {
        let found = match writer.cache.object(&ObjectKey::new(&writer.key.namespace, name)) {
            Some(cached) => cached.0.as_ref().ok().cloned(),
            None => writer.kubernetes.call(api.get_opt(name)).await?,
        };
        if let Some(object) = found.filter(|found| is_ours(writer, found)) {
            runs.push(with_cached_pod(writer, object));
        }
    }
    Ok(runs)
}

fn is_ours(writer: &Writer<'_, Application>, run: &Application) -> bool {
    controller_uid(&run.metadata) == writer.metadata.uid
}

fn with_cached_pod(writer: &Writer<'_, Application>, mut object: Application) -> RunView {
    let status = object.status.take().unwrap_or_default();
    let name = object.name_any();
    let pod_name = driver_pod_name(&name, &object.uid().unwrap_or_default(), status.ended_attempts + 1);
    let pods = writer.cache.dependents(&ObjectKey::new(&writer.key.namespace, name)).pods;
    let pod = pods.into_iter().find(|pod| pod.name == pod_name);
    RunView { object, status, pod_name, pod }
}

async fn delete(writer: &Writer<'_, Application>, runs: &[&RunView]) -> Result<(), Error> {
    for run in runs {
        writer.delete_object(&run.name(), &run.object.uid().unwrap_or_default()).await?;
    }
    Ok(())
}

/// Ends a run that has no driver, unless it has moved on since the plan saw it.
///
/// Only the run's own task makes its pods, so none appears while that task is paused. The run's status and the cache
/// may both lag behind its pod, so the API server is asked, and each write is conditional on what the plan saw.
async fn abandon(
    writer: &Writer<'_, Application>,
    parent: &Parent<'_>,
    Abandon { run, why }: &Abandon<'_>,
    clock: &dyn Clock,
) -> Result<(), Error> {
    let key = ObjectKey::new(&writer.key.namespace, run.name());
    let Some(_paused) = writer.cache.pause(&key) else { return Ok(()) };
    let run_writer = Writer { key: &key, metadata: &run.object.metadata, ..*writer };
    let has_no_driver = match &run.pod {
        Some(pod) => {
            let version = Some(pod.resource_version.clone());
            run_writer.delete_pod(&pod.as_ref().into(), version, None).await? == Outcome::Done
        }
        None => !run_writer.look_for_pod(&run.pod_name).await?,
    };
    if !has_no_driver {
        return Ok(());
    }
    match run_writer.advance_status(&run.ended_with(why.clone(), parent.now)).await {
        Ok(false) => {}
        Ok(true) => {
            let note = status::abandoned(run, why);
            publish(writer.kubernetes, parent.object.object_ref(&()), note, clock.now()).await;
        }
        Err(error) => {
            // Perhaps only the reply was lost, and the run's task must not go on to start a driver.
            run_writer.refresh().await?;
            return Err(error);
        }
    }
    Ok(())
}

async fn create_unless_refused_lately(
    writer: &Writer<'_, Application>,
    plan: &Plan<'_>,
    refusal: &mut Option<Failure>,
    now: Timestamp,
) -> Result<Creation, Error> {
    let Some(new) = &plan.create else {
        *refusal = None;
        return Ok(Creation::NotWanted);
    };
    if let Some(refusal) = refusal.as_ref().filter(|refusal| refusal.is_waiting(now)) {
        return Ok(Creation::Refused(refusal.why.clone()));
    }
    let creation = create(writer, new).await?;
    *refusal = match &creation {
        Creation::Refused(why) => Some(Failure::again(refusal.take(), why.clone(), now, RETRY)),
        _ => None,
    };
    Ok(creation)
}

async fn create(writer: &Writer<'_, Application>, new: &NewRun) -> Result<Creation, Error> {
    let api = writer.kubernetes.typed::<Application>(&writer.key.namespace);
    let error = match writer.kubernetes.call(api.create(&creating(), &new.object)).await {
        Ok(_) => return Ok(Creation::Made),
        // 500 is what an admission webhook that cannot be reached gives.
        Err(error) if matches!(error.code(), Some(400 | 403 | 409 | 413 | 422 | 500)) => error,
        Err(error) => return Err(error),
    };
    // An earlier try may have made it. A quota is checked before the name, and would then refuse it for its own sake.
    match writer.kubernetes.call(api.get_opt(&new.object.name_any())).await? {
        Some(found) if is_ours(writer, &found) => Ok(Creation::Made),
        Some(_) => Ok(Creation::NameTaken),
        None if error.code() == Some(409) => Err(error),
        None => {
            let message = format!(
                "Kubernetes refuses its next run, which is tried again until it is accepted: {error}"
            );
            Ok(Creation::Refused(Reason::CreateRefused.because(message)))
        }
    }
}
