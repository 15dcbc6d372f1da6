//! What a round knows of one run: the cache's word, its Cluster's, and in two cases the API server's own.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use tidepool_api::application::Application;
use tidepool_api::names;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::PodView;

use super::admission::{Admission, Position};
use super::current::Current;
use super::heartbeat::Heartbeat;
use crate::cluster::drivers::Answer;
use crate::runtime::kubernetes::Error;

#[derive(Default)]
pub struct Observed {
    /// The pods of all attempts.
    pub pods: Vec<Arc<PodView>>,
    /// The name that the current attempt's pod has or gets.
    pub pod_name: String,
    /// That pod was there, and is gone with no outcome.
    pub has_vanished: bool,
    pub cluster: ClusterWord,
    /// Why it waits for the driver of an earlier run, if it does.
    pub predecessor: Option<Explanation>,
    /// What keeps it out of the line: an invalid spec, missing files or a refused pod.
    pub obstacle: Option<Explanation>,
    /// When files or a pod are next tried.
    pub retry_at: Option<Timestamp>,
    pub has_lost_submitter: bool,
}

/// What an Application has heard from its Cluster.
#[derive(Default)]
pub enum ClusterWord {
    /// There is no such Cluster.
    Missing,
    #[default]
    Silent,
    Answered(Answer),
}

pub async fn observe(
    current: &Current<'_>,
    position: Position,
    admission: &Admission,
    heartbeat: &mut Heartbeat,
) -> Result<Observed, Error> {
    let has_lost_submitter = has_lost_submitter(current, heartbeat).await;
    let has_vanished = has_vanished(current).await?;
    let cluster = match position.answer {
        _ if current.context.clusters.cache.object(&current.cluster).is_none() => ClusterWord::Missing,
        Some(answer) => ClusterWord::Answered(answer),
        None => ClusterWord::Silent,
    };
    let obstacle = match (&current.valid, &admission.obstacle) {
        (Err(invalid), _) => Some(Reason::InvalidSpec.because(invalid.to_string())),
        (Ok(_), Some(failure)) if position.may_start => Some(failure.why.clone()),
        (Ok(_), _) => None,
    };
    Ok(Observed {
        // They are read last, so that they are no older than what the API server has said.
        pods: current.pods(),
        pod_name: current.pod_name.clone(),
        has_vanished,
        cluster,
        predecessor: position.predecessor,
        obstacle,
        retry_at: admission.obstacle.as_ref().map(|failure| failure.retry_at),
        has_lost_submitter,
    })
}

/// A new list of pods may be older than our own create, so only the API server can say.
async fn has_vanished(current: &Current<'_>) -> Result<bool, Error> {
    let status = current.run.status;
    let is_missing = status.driver_pod == current.pod_name && status.end_time.is_none() && !current.has_pod();
    Ok(is_missing && !current.writer.look_for_pod(&current.pod_name).await?)
}

async fn has_lost_submitter(current: &Current<'_>, heartbeat: &mut Heartbeat) -> bool {
    let Current { writer, run, .. } = *current;
    if !heartbeat.is_suspect(run.heartbeat(), run.now) {
        return false;
    }
    let applications = writer.kubernetes.typed::<Application>(&writer.key.namespace);
    let live = writer.kubernetes.call(applications.get(&writer.key.name)).await;
    let live_beat = live.as_ref().ok().and_then(|live| live.annotations().get(names::HEARTBEAT));
    heartbeat.has_stopped(live_beat, run.now)
}
