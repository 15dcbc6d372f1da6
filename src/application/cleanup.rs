//! Pure: what is done to a driver's pod.

use std::time::Duration;

use tidepool_api::application::Restart;
use tidepool_client::pods::{ContainerState, DriverView, PodView, StopCause};
use tidepool_common::time::elapsed;

use super::run::Run;
use crate::cluster::drivers::Progress;

/// For sidecars to end by themselves once the driver has.
pub const LINGER: Duration = Duration::from_secs(5);
/// A pod that cannot mount a volume looks like one that is about to start, for ever.
pub const SLOW_START: Duration = Duration::from_secs(60);
/// How many ended pods stay, of the kinds that `retries` does not limit.
const KEPT_PODS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodCleanup {
    /// Have its kubelet end it, which keeps its log. The cause is recorded for an attempt that has no outcome yet.
    Stop(Option<StopCause>),
    Delete,
    /// Take our finalizer off.
    Release,
}

impl Run<'_> {
    /// This goes by the stored status, so that no pod is let go before its outcome is safe.
    pub fn cleanup(&self, pod: &PodView, progress: &Progress) -> Option<PodCleanup> {
        let driver = pod.driver.as_ref()?;
        if driver.attempt > self.status.ended_attempts && self.status.end_time.is_none() {
            self.cleanup_for_current(pod, driver, progress)
        } else {
            self.cleanup_for_past(pod, driver)
        }
    }

    fn cleanup_for_current(
        &self,
        pod: &PodView,
        driver: &DriverView,
        progress: &Progress,
    ) -> Option<PodCleanup> {
        if pod.deleting || driver.end.is_some() {
            return None;
        }
        if driver.is_stopping {
            // A kubelet that waits for an image or a volume heeds a delete at once, and a deadline only afterwards.
            return (!pod.is_running()).then_some(PodCleanup::Delete);
        }
        let cause = if self.object.spec.suspend {
            StopCause::Suspended
        } else if self.deadline().is_some_and(|deadline| self.now >= deadline) {
            StopCause::Timeout
        } else if self.cannot_start(pod) && (progress.withdraws || self.is_edited_since(pod)) {
            // A delete names the pod's version, and so spares a driver that has been seen to start after all.
            return Some(PodCleanup::Delete);
        } else {
            progress.stop?
        };
        Some(if pod.node.is_some() { PodCleanup::Stop(Some(cause)) } else { PodCleanup::Delete })
    }

    fn cleanup_for_past(&self, pod: &PodView, driver: &DriverView) -> Option<PodCleanup> {
        if driver.takes_room && !pod.deleting {
            if pod.node.is_none() {
                return Some(PodCleanup::Delete);
            }
            let ended = driver.end.as_ref().and_then(|end| end.at);
            if !driver.is_stopping && ended.is_none_or(|at| elapsed(at, self.now) >= LINGER) {
                return Some(PodCleanup::Stop(None));
            }
        }
        if driver.is_held {
            return Some(PodCleanup::Release);
        }
        let is_unlimited = self.object.spec.restart == Restart::Always
            || driver.end.as_ref().is_some_and(|end| !end.may_have_run);
        let is_old = driver.attempt + KEPT_PODS <= self.status.ended_attempts;
        (is_unlimited && is_old && !pod.deleting).then_some(PodCleanup::Delete)
    }

    fn cannot_start(&self, pod: &PodView) -> bool {
        match pod.container {
            ContainerState::Stuck(_) => true,
            ContainerState::Waiting => pod.accepted.is_some_and(|at| elapsed(at, self.now) >= SLOW_START),
            _ => false,
        }
    }

    /// Whether a driver that started now would differ from this one.
    pub fn is_edited_since(&self, pod: &PodView) -> bool {
        let is_older = Some(pod.revision.parse().unwrap_or(0)) < self.object.metadata.generation;
        let digest = pod.driver.as_ref().and_then(|driver| driver.spec_digest.as_ref());
        is_older && digest != Some(&self.object.spec.driver_digest())
    }
}
