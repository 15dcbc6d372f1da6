//! Pure: all that one round writes for a run, and when the next round is due.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::application::ApplicationStatus;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{PodView, StopCause};

use super::cleanup::{LINGER, PodCleanup, SLOW_START};
use super::gitops;
use super::observe::{ClusterWord, Observed};
use super::run::{Attempt, Run};
use crate::cluster::drivers::{Answer, HeldNode, Progress};
use crate::runtime::clock::after;

const HEARTBEAT_CHECK_PERIOD: Duration = Duration::from_secs(3);
/// The end of another run's driver does not wake this one's task.
const PREDECESSOR_PERIOD: Duration = Duration::from_secs(1);

pub struct Plan {
    pub cleanups: Vec<(Arc<PodView>, PodCleanup)>,
    pub status: Option<StatusWrite>,
    /// Its `ttl` has run out, so the Application is deleted.
    pub has_expired: bool,
    pub held_node: Option<HeldNode>,
    /// When something is next due that no watch would tell of.
    pub next_round: Option<Timestamp>,
}

pub enum StatusWrite {
    /// An attempt or the run has ended. The next attempt and the release of the pod follow from this status.
    Outcome(Box<ApplicationStatus>),
    /// Nothing follows from this status, so it can wait for its turn.
    Deferred(Box<ApplicationStatus>),
}

pub fn plan(run: &Run, observed: &Observed) -> Plan {
    let progress = progress(&observed.cluster);
    let is_current = |pod: &&Arc<PodView>| pod.name == observed.pod_name && run.status.end_time.is_none();
    let pod = observed.pods.iter().find(is_current).map(Arc::as_ref);
    let attempt = match pod {
        Some(pod) => Attempt::Started(pod, &progress),
        None if observed.has_vanished => Attempt::Vanished,
        None => Attempt::Waiting(why_no_pod(run, observed)),
    };
    let mut status = gitops::explain_ttl(run, run.next_status(attempt, observed.has_lost_submitter));
    super::warnings::warn(run.object, run.status, &mut status, run.now);
    let cleanups: Vec<_> =
        observed.pods.iter().filter_map(|pod| Some((pod.clone(), run.cleanup(pod, &progress)?))).collect();
    Plan {
        next_round: next_round(run, observed, pod, !cleanups.is_empty()),
        cleanups,
        status: status_write(run, status),
        has_expired: run.expiry().is_some_and(|expiry| expiry <= run.now),
        held_node: progress.held_node,
    }
}

/// What the Cluster says of the driver, or what its silence means.
fn progress(cluster: &ClusterWord) -> Progress {
    match cluster {
        ClusterWord::Missing => Progress { stop: Some(StopCause::ClusterDeleted), ..Progress::default() },
        ClusterWord::Answered(Answer::Running(progress)) => progress.clone(),
        // A Cluster whose spec is refused does not look at its drivers, and starts no worker for them.
        ClusterWord::Answered(Answer::Wait(why)) if why.reason == Reason::ClusterNotReady => {
            Progress { obstacle: Some(why.clone()), ..Progress::default() }
        }
        _ => Progress::default(),
    }
}

fn why_no_pod(run: &Run, observed: &Observed) -> Option<Explanation> {
    if let Some(why) = observed.predecessor.as_ref().or(observed.obstacle.as_ref()) {
        return Some(why.clone());
    }
    match &observed.cluster {
        ClusterWord::Missing => Some(Reason::ClusterMissing.because(format!(
            "there is no Cluster {:?} in its namespace: create it, and this goes on",
            run.object.spec.cluster
        ))),
        ClusterWord::Answered(Answer::Wait(why)) => Some(why.clone()),
        _ => None,
    }
}

fn status_write(run: &Run, next: ApplicationStatus) -> Option<StatusWrite> {
    if next.end_time != run.status.end_time || next.ended_attempts != run.status.ended_attempts {
        return Some(StatusWrite::Outcome(Box::new(next)));
    }
    // A new Application is about to get its pod or a reason, and a status before that would only cost a write.
    let is_too_early = run.object.status.is_none() && next.reason.is_empty() && next.attempt == 0;
    (next != *run.status && !is_too_early).then(|| StatusWrite::Deferred(Box::new(next)))
}

fn next_round(run: &Run, observed: &Observed, pod: Option<&PodView>, cleans_up: bool) -> Option<Timestamp> {
    let has_past_driver =
        observed.pods.iter().any(|pod| pod.is_live_driver() && pod.name != observed.pod_name);
    let starting_since = pod.filter(|pod| !pod.is_running()).and_then(|pod| pod.accepted);
    let times = [
        run.deadline(),
        run.expiry(),
        pod.and_then(|pod| run.kubelet_deadline(pod)),
        starting_since.map(|since| after(since, SLOW_START)),
        run.status.retry_time.as_ref().map(|time| time.0),
        observed.retry_at,
        run.heartbeat().map(|_| run.now + HEARTBEAT_CHECK_PERIOD),
        // The reply to a write may be news that the watch then has no need to tell.
        (cleans_up || has_past_driver).then(|| run.now + LINGER),
        observed.predecessor.as_ref().map(|_| run.now + PREDECESSOR_PERIOD),
    ];
    times.into_iter().flatten().filter(|time| *time > run.now).min()
}
