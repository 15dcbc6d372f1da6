//! Where the Applications' tasks post their claims, and their Cluster's task answers them. It is only in memory:
//! after a restart each task posts again, and the pods say who was admitted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::ObjectKey;
use tidepool_api::application::ValidApplication;
use tidepool_api::reason::Explanation;
use tidepool_api::valid::ImageAndAuth;
use tidepool_client::pods::StopCause;
use tidepool_common::lock;
use tokio::sync::Notify;

use crate::cluster::desired::Desired;

/// One attempt of an Application, from when it could start until its driver has ended.
#[derive(Debug)]
pub struct DriverRequest {
    /// When the Application was made, and within that second, the version in which we first saw it.
    pub order: (Timestamp, u64),
    pub pod: String,
    /// `None` if it has been edited into something invalid while its driver runs.
    pub application: Option<Arc<ValidApplication>>,
    pub has_pod: bool,
    /// Its Application fails if this driver is interrupted.
    pub is_last_attempt: bool,
}

impl DriverRequest {
    pub fn is_shared(&self) -> bool {
        self.application.as_ref().is_some_and(|application| application.is_shared)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Wait(Explanation),
    /// Its pod may be made.
    Admitted,
    Running(Progress),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub app_id: Option<String>,
    /// The executors that it has or lacks, during its [`STARTUP_WINDOW`].
    pub first_executors: Option<u32>,
    /// Why it is short of executors, or is about to be stopped.
    pub obstacle: Option<Explanation>,
    pub held_node: Option<HeldNode>,
    /// Why the attempt must end now.
    pub stop: Option<StopCause>,
    /// A driver that cannot start is to be deleted. The next may fare better, or another pod needs its room.
    pub withdraws: bool,
}

/// A node that cannot be drained until a driver has ended, or that was lost with a driver on it.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldNode {
    pub node: String,
    pub why: Explanation,
}

/// How long the start of a run lasts.
pub const STARTUP_WINDOW: Duration = Duration::from_secs(60);

/// The executors that a scheduled Application's next run will want, or that the one which has just begun has yet to ask for.
#[derive(Clone, Debug)]
pub struct ScheduledDemand {
    pub application: Arc<ValidApplication>,
    pub due: Timestamp,
    pub executors: u32,
}

/// What a driver is built from.
pub type DriverContext = (Arc<Desired>, ImageAndAuth);

#[derive(Default)]
pub struct AdmissionQueue(Mutex<BTreeMap<ObjectKey, Line>>);

#[derive(Default)]
struct Line {
    /// By pod.
    places: BTreeMap<String, Place>,
    /// By Application.
    bookings: BTreeMap<String, ScheduledDemand>,
    cluster: Option<Arc<Notify>>,
    site: Option<DriverContext>,
}

struct Place {
    claim: Arc<DriverRequest>,
    wake: Arc<Notify>,
    answer: Option<Answer>,
}

impl AdmissionQueue {
    /// Posts or renews a claim, and returns the cluster's last word on it.
    pub fn post(
        &self,
        cluster: &ObjectKey,
        claim: DriverRequest,
        wake: &Arc<Notify>,
    ) -> (Option<Answer>, Option<DriverContext>) {
        let mut lines = lock(&self.0);
        let line = lines.entry(cluster.clone()).or_default();
        let before = line.places.remove(&claim.pod);
        let generation =
            |claim: &DriverRequest| claim.application.as_ref().map(|application| application.generation);
        let is_same = before.as_ref().is_some_and(|before| generation(&before.claim) == generation(&claim));
        line.cluster.iter().filter(|_| !is_same).for_each(|cluster| cluster.notify_one());
        let answer = before.and_then(|before| before.answer);
        let place = Place { claim: Arc::new(claim), wake: wake.clone(), answer: answer.clone() };
        line.places.insert(place.claim.pod.clone(), place);
        (answer, line.site.clone())
    }

    pub fn withdraw(&self, cluster: &ObjectKey, pod: &str) {
        self.edit(cluster, |line| {
            line.places.remove(pod);
            line.cluster.iter().for_each(|cluster| cluster.notify_one());
        });
    }

    /// Posts, renews or withdraws an Application's booking.
    pub fn book(&self, cluster: &ObjectKey, application: &str, booking: Option<ScheduledDemand>) {
        match booking {
            Some(booking) => {
                lock(&self.0)
                    .entry(cluster.clone())
                    .or_default()
                    .bookings
                    .insert(application.into(), booking);
            }
            None => self.edit(cluster, |line| drop(line.bookings.remove(application))),
        }
    }

    pub fn bookings(&self, cluster: &ObjectKey) -> Vec<ScheduledDemand> {
        lock(&self.0).get(cluster).iter().flat_map(|line| line.bookings.values()).cloned().collect()
    }

    /// In order, each with whether it has been admitted. `wake` is notified when they change.
    pub fn claims(&self, cluster: &ObjectKey, wake: &Arc<Notify>) -> Vec<(Arc<DriverRequest>, bool)> {
        let mut lines = lock(&self.0);
        let line = lines.entry(cluster.clone()).or_default();
        line.cluster = Some(wake.clone());
        let is_admitted = |place: &Place| {
            place.claim.has_pod || matches!(place.answer, Some(Answer::Admitted | Answer::Running(_)))
        };
        let mut claims: Vec<_> =
            line.places.values().map(|place| (place.claim.clone(), is_admitted(place))).collect();
        claims.sort_by_key(|(claim, _)| claim.order);
        claims
    }

    /// Gives each claim the answer that `of` has for its pod, if any.
    pub fn answer(
        &self,
        cluster: &ObjectKey,
        site: Option<DriverContext>,
        mut of: impl FnMut(&str) -> Option<Answer>,
    ) {
        self.edit(cluster, |line| {
            line.site = site;
            for (pod, place) in &mut line.places {
                if let Some(answer) = of(pod).filter(|answer| place.answer.as_ref() != Some(answer)) {
                    place.answer = Some(answer);
                    place.wake.notify_one();
                }
            }
        });
    }

    /// The Cluster is gone.
    pub fn close(&self, cluster: &ObjectKey) {
        self.edit(cluster, |line| {
            line.cluster = None;
            line.site = None;
            for place in line.places.values_mut() {
                place.answer = None;
                place.wake.notify_one();
            }
        });
    }

    fn edit(&self, cluster: &ObjectKey, edit: impl FnOnce(&mut Line)) {
        let mut lines = lock(&self.0);
        let Some(line) = lines.get_mut(cluster) else { return };
        edit(line);
        if line.places.is_empty() && line.bookings.is_empty() && line.cluster.is_none() {
            lines.remove(cluster);
        }
    }
}
