//! What a round can tell from the spec and from one observation, with no memory of earlier rounds.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::WorkerState;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{PodView, Role};
use tidepool_common::time::elapsed;

use super::children::Child;
use super::desired::Desired;
use super::master;
use super::observe::Observed;
use super::safeguard::Safeguard;
use super::workers::Worker;
use crate::runtime::child::ChildView;
use crate::runtime::clock::{after, whole_seconds};
use crate::spark::Snapshot;
use crate::spark::application::Page;
use crate::spark::driver::Work;
use crate::spark::master::Application;
use crate::spark::unlisted::Finding;

/// How long a snapshot may justify stopping something. A master takes longer than this to restart and
/// take its workers back, so a fence that was seen within it has not been forgotten.
const FRESH: Duration = Duration::from_secs(5);

/// A pod that tolerates everything may be put on a lost node, and so may its replacement, as fast as they come.
const YOUNGEST_LOST: Duration = Duration::from_secs(60);

pub struct Facts<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub now: Timestamp,
    pub master: Option<&'a PodView>,
    /// Until when running pods may be stopped on this evidence, if at all.
    pub fresh_until: Option<Timestamp>,
    /// When the cluster was suspended or deleted.
    pub stopping_since: Option<Timestamp>,
}

impl<'a> Facts<'a> {
    pub fn new(desired: &'a Desired, observed: &'a Observed, now: Timestamp) -> Self {
        let cluster = &desired.cluster;
        let suspended_at = cluster.suspend.then(|| observed.suspended_at.unwrap_or(whole_seconds(now)));
        let fresh = if Safeguard::Freshness.is_removed() { Duration::from_hours(1) } else { FRESH };
        let certain = observed.spark.as_ref().ok().filter(|snapshot| snapshot.doubt.is_none());
        Self {
            desired,
            observed,
            now,
            master: master::pod(cluster, &observed.kubernetes),
            fresh_until: certain.map(|snapshot| after(snapshot.at, fresh)),
            stopping_since: suspended_at.into_iter().chain(cluster.deleted_at).min(),
        }
    }

    pub fn cluster(&self) -> &'a ValidCluster {
        &self.desired.cluster
    }

    pub fn snapshot(&self) -> Option<&'a Snapshot> {
        self.observed.spark.as_ref().ok()
    }

    /// The child, if it exists and is this Cluster's own.
    pub fn child(&self, child: Child) -> Option<&'a ChildView> {
        child.find(self.cluster(), &self.observed.kubernetes)
    }

    /// Its own bare pods of that role.
    pub fn own_pods(&self, role: Role) -> impl Iterator<Item = &'a PodView> + use<'a> {
        let uid = &self.cluster().uid;
        let pods = self.observed.kubernetes.pods.iter().map(Arc::as_ref);
        pods.filter(move |pod| pod.role == Some(role) && pod.owner.as_ref() == Some(uid))
    }

    /// The pods of its Applications that hold room, or wait for it.
    pub fn drivers(&self) -> impl Iterator<Item = &'a PodView> + use<'a> {
        self.observed.kubernetes.pods.iter().map(Arc::as_ref).filter(|pod| pod.is_live_driver())
    }

    /// What the driver of an application has said.
    pub fn work(&self, application: &str) -> Option<&'a Work> {
        self.snapshot()?.work.get(application)
    }

    /// The pod that an application says its driver is in.
    pub fn driver_of(&self, application: &str) -> Option<&'a PodView> {
        self.snapshot()?.driver(application, &self.observed.kubernetes.pods)
    }

    /// The master's page for each application that it could be read for, by ID.
    pub fn applications(&self) -> impl Iterator<Item = (&'a String, &'a Page)> + use<'a> {
        self.snapshot().into_iter().flat_map(|snapshot| &snapshot.applications)
    }

    /// Why the master may not list a running driver.
    pub fn unlisted(&self, pod: &PodView) -> Option<Finding> {
        self.snapshot()?.unlisted.get(&pod.uid).copied()
    }

    /// As its Application gives it, or else as Spark does.
    pub fn user(&self, application: &Application) -> String {
        let pod = self.driver_of(&application.id);
        let given = pod
            .and_then(|pod| pod.driver.as_ref())
            .map(|driver| &driver.user)
            .filter(|user| !user.is_empty());
        given.unwrap_or(&application.user).clone()
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        self.fresh_until.is_some_and(|until| now <= until)
    }

    /// A pod that was started on a cordoned node is left there, or its replacement would follow it for ever.
    pub fn should_drain(&self, pod: &PodView) -> bool {
        let cordon = pod.node.as_ref().and_then(|node| self.observed.cordons.get(node));
        pod.drain || cordon.is_some_and(|since| !pod.tolerates_cordon || pod.created < *since)
    }

    pub fn is_lost(&self, pod: &PodView) -> bool {
        pod.node.as_ref().is_some_and(|node| self.observed.lost.contains(node))
            && elapsed(pod.created, self.now) >= YOUNGEST_LOST
    }

    /// No application, driver or working fenced worker is left, on a snapshot beyond doubt.
    pub fn is_quiet(&self, workers: &[Worker]) -> bool {
        let Some(Snapshot { master, .. }) = self.snapshot() else { return false };
        let may_work = |worker: &Worker| {
            worker.is_finishing() || matches!(worker.state, WorkerState::Busy | WorkerState::Unknown)
        };
        self.is_fresh(self.now)
            && !self.observed.claims.iter().any(|(_, is_admitted)| *is_admitted)
            && self.drivers().next().is_none()
            && master.applications.is_empty()
            && master.drivers.is_empty()
            && !workers.iter().any(may_work)
    }

    /// No master is serving, and no worker runs that could be carrying on without one.
    pub fn is_down(&self, workers: &[Worker]) -> bool {
        // One that never registered, and does not match the master, cannot have been given work by it.
        let stranded = |pod: &PodView| {
            !pod.has_registered()
                && self.master.is_some_and(|master| master.image_and_auth != pod.image_and_auth)
        };
        let carries_on = |pod: &PodView| pod.is_running() && !pod.deleting && !stranded(pod);
        self.snapshot().is_none()
            && !self.master.is_some_and(PodView::is_ready)
            && !workers.iter().any(|worker| carries_on(worker.pod))
    }
}
