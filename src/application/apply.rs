//! Carries out the plan of a run.

use kube::Resource;
use tidepool_api::application::{Application, ApplicationStatus, Phase};
use tidepool_api::cluster::Cluster;
use tidepool_api::names;
use tidepool_client::pods::{PodView, Stop, StopCause};
use tokio::sync::Notify;

use super::cleanup::PodCleanup;
use super::current::Current;
use super::plan::{Plan, StatusWrite};
use super::run::{EDIT_PENDING, HOLDS_NODE, Run};
use crate::runtime::cache::Object;
use crate::runtime::clock::whole_seconds;
use crate::runtime::events::{Note, publish};
use crate::runtime::kubernetes::Error;
use crate::runtime::writer::Writer;

/// Makes every write but that of a deferred status.
pub async fn apply(current: &Current<'_>, plan: &Plan, wake: &Notify) -> Result<(), Error> {
    for (pod, cleanup) in &plan.cleanups {
        clean_up(current, pod, *cleanup).await?;
    }
    if let Some(StatusWrite::Outcome(status)) = &plan.status {
        write_outcome(current, status, wake).await?;
    }
    if plan.has_expired {
        current.writer.delete_object(&current.writer.key.name, current.uid()).await?;
    }
    Ok(())
}

async fn clean_up(current: &Current<'_>, pod: &PodView, cleanup: PodCleanup) -> Result<(), Error> {
    let Current { writer, run, .. } = *current;
    let target = pod.into();
    match cleanup {
        PodCleanup::Stop(Some(cause)) if !still_holds(current, cause).await? => return Ok(()),
        PodCleanup::Stop(cause) => {
            let stop = cause.map(|cause| Stop { cause, since: whole_seconds(run.now) });
            writer.stop_pod(&target, stop).await?
        }
        PodCleanup::Delete => writer.delete_pod(&target, Some(pod.resource_version.clone()), None).await?,
        PodCleanup::Release => writer.release_pod(&target, names::OUTCOME_FINALIZER).await?,
    };
    Ok(())
}

/// A stop can cost a job its only attempt, so the cache's word for a spec is not enough.
async fn still_holds(current: &Current<'_>, cause: StopCause) -> Result<bool, Error> {
    let Current { writer, cluster, .. } = current;
    if !matches!(cause, StopCause::ClusterSuspended | StopCause::ClusterDeleted) {
        return writer.is_current().await;
    }
    let clusters = writer.kubernetes.typed::<Object<Cluster>>(&cluster.namespace);
    let Some(live) = writer.kubernetes.call(clusters.get_opt(&cluster.name)).await? else { return Ok(true) };
    let is_suspended = live.0.as_ref().is_ok_and(|live| live.spec.suspend);
    Ok(is_suspended || live.meta().deletion_timestamp.is_some())
}

async fn write_outcome(current: &Current<'_>, next: &ApplicationStatus, wake: &Notify) -> Result<(), Error> {
    let Current { context, writer, run, .. } = *current;
    if !writer.advance_status(next).await? {
        return Ok(());
    }
    // What follows from a status is done once that is stored.
    wake.notify_one();
    if next.end_time != run.status.end_time {
        context.metrics.ended(&current.cluster, next.phase);
    }
    let note = Note {
        warning: next.phase != Phase::Succeeded,
        action: "Run".into(),
        reason: next.reason.clone(),
        text: format!("{}. {}", next.phase, next.message).trim_end().into(),
    };
    publish(writer.kubernetes, run.object.object_ref(&()), note, run.now).await;
    Ok(())
}

/// Writes a status that is no outcome, and an event for each condition that it brings.
pub async fn write_deferred(
    writer: &Writer<'_, Application>,
    run: &Run<'_>,
    next: &ApplicationStatus,
) -> Result<(), Error> {
    if !writer.advance_status(next).await? {
        return Ok(());
    }
    for condition in &next.conditions {
        let is_notable = [HOLDS_NODE, EDIT_PENDING].contains(&condition.type_.as_str());
        if is_notable && run.status.conditions.iter().all(|before| before.message != condition.message) {
            let note = Note {
                warning: true,
                action: "Run".into(),
                reason: condition.type_.clone(),
                text: format!("{}: {}", writer.key.name, condition.message),
            };
            publish(writer.kubernetes, run.object.object_ref(&()), note, run.now).await;
        }
    }
    Ok(())
}
