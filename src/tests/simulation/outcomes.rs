//! What is promised about Applications: each runs only as often as it may, ends as its drivers did, and is never stuck
//! without a true reason. It is judged from what really ran and what people really asked.

use std::collections::BTreeSet;

use kube::ResourceExt;
use tidepool_api::application::{Application, ApplicationStatus, Concurrency, Phase, Restart};
use tidepool_api::names;
use tidepool_client::pods::{Role, StopCause, controller_uid};

use super::chaos::DRAIN_TIMEOUT;
use super::jobs::{is_mistyped, is_oversized};
use super::kube::{Pod, cluster_of};
use super::kubelet::Stage;
use super::promises::{LOST_WORK, Scope};
use super::world::{SECOND, World};

/// How long the operator may take to learn of an edit: a stalled watch, and then a freeze.
const EDIT_LAG: u64 = 60 * SECOND;
const SHORT_TIMEOUT: u64 = 20 * SECOND;

/// What really happened to one Application.
#[derive(Default)]
pub struct History {
    /// The pod of a driver that did, unless its node was lost before anyone could know.
    pub succeeded: Option<String>,
    /// The drivers that started, but for those that a person's suspension ended.
    started: BTreeSet<String>,
    /// The drivers that never started, on a node that was lost before it could say so.
    in_doubt: u32,
    /// Until when it was suspended, if ever.
    suspended_until: u64,
    was_stream: bool,
    /// When its first driver got a node. No timeout counts from before that.
    pub first_bound: Option<u64>,
    /// Until when its timeout was a short one.
    timed_until: u64,
    /// Runs of which only one may have a driver share this: its name, or its schedule's.
    lineage: String,
}

impl World {
    /// Called with each version of an Application.
    pub fn follow_job(&mut self, object: &Application) {
        let parent = self.job_with(&controller_uid(&object.metadata));
        let is_exclusive = |parent: &&Application| {
            parent.spec.schedule.as_ref().is_some_and(|schedule| schedule.concurrency != Concurrency::Allow)
        };
        // A namesake of the schedule may allow what this one did not.
        let lineage = parent.filter(is_exclusive).and_then(ResourceExt::uid).unwrap_or(object.name_any());
        let history = self.jobs.histories.entry(object.uid().expect("a UID"));
        let history = history.or_insert(History { lineage, ..History::default() });
        history.suspended_until =
            if object.spec.suspend { u64::MAX } else { history.suspended_until.min(self.now) };
        history.was_stream |= object.spec.restart == Restart::Always;
        history.timed_until = if object.spec.timeout.as_deref() == Some("20s") {
            u64::MAX
        } else {
            history.timed_until.min(self.now)
        };
        match object.status.as_ref().map(|status| status.reason.as_str()) {
            Some("PreviousDriverRuns") => self.note("waits for its predecessor", || object.name_any()),
            Some("HoldsNode") => self.note("drain held", || object.name_any()),
            _ => {}
        }
    }

    fn history_of(&self, pod: &Pod) -> &History {
        &self.jobs.histories[pod.view.owner.as_ref().expect("a driver has an owner")]
    }

    pub fn history(&mut self, pod: &str) -> &mut History {
        let owner = self.kube.pods[pod].view.owner.as_ref().expect("a driver has an owner");
        self.jobs.histories.get_mut(owner).expect("its Application has existed")
    }

    /// Its Application fails if it is interrupted.
    fn is_last_attempt(&self, pod: &Pod) -> bool {
        let history = self.history_of(pod);
        let job = self.job_with(&pod.view.owner).filter(|_| !history.was_stream);
        job.is_some_and(|job| history.started.len() as u32 > job.spec.retries)
    }

    pub fn is_forgotten(&self, pod: &Pod) -> bool {
        pod.life
            .program
            .application
            .as_ref()
            .is_some_and(|id| !self.sparks[pod.cluster].application(id).known)
    }

    /// Whether the Cluster exists, and is meant to run jobs.
    pub fn is_serving(&self, c: usize) -> bool {
        let cluster = self.kube.clusters[c].as_ref();
        cluster.is_some_and(|cluster| !cluster.spec.suspend && cluster.metadata.deletion_timestamp.is_none())
    }

    /// Checked as a driver's container starts.
    pub fn check_driver_start(&mut self, name: &str) {
        let pod = &self.kube.pods[name];
        let (history, job) = (self.history_of(pod), self.job_with(&pod.view.owner));
        let is_rival = |other: &&Pod| {
            other.is(Role::Driver)
                && other.view.name != name
                && other.life.has_process()
                && self.history_of(other).lineage == history.lineage
        };
        if let Some(rival) = self.kube.pods.values().find(is_rival) {
            return self.fail(format!("two drivers at once: {name} and {}", rival.view.name));
        }
        let (earlier, retries) = (history.started.len() as u32, job.map_or(u32::MAX, |job| job.spec.retries));
        if history.succeeded.is_some() && !history.was_stream {
            return self.fail(format!("{name} runs after a success"));
        }
        if earlier > retries && !history.was_stream {
            return self.fail(format!("{name} runs after {earlier} other drivers, with {retries} retries"));
        }
        let what = match earlier {
            0 => "driver started",
            _ if history.was_stream => "stream restarted",
            _ => "driver retried",
        };
        let is_passed = |other: &Application| {
            let has_started = other.status.as_ref().is_some_and(|status| status.start_time.is_some());
            let is_older = job.is_some_and(|job| other.creation_timestamp() < job.creation_timestamp());
            cluster_of(&other.name_any()) == pod.cluster && is_oversized(other) && is_older && !has_started
        };
        let has_passed = self.jobs.objects.values().any(is_passed);
        let schedule = pod.object.labels().get(names::SCHEDULE).cloned();
        self.note(what, || name.into());
        if has_passed {
            self.note("oversized driver passed", String::new);
        }
        if !self.life(name).program.is_excused {
            self.history(name).started.insert(name.into());
        }
        if let Some(schedule) = schedule {
            self.rest_schedule(&schedule);
        }
    }

    /// Its node is being lost, with whatever its kubelet had not reported.
    pub fn lose_driver(&mut self, name: &str) {
        self.note("driver lost with its node", || name.into());
        let has_started = self.life(name).ip.is_some();
        let history = self.history(name);
        history.succeeded.take_if(|pod| pod == name);
        history.in_doubt += u32::from(!has_started);
    }

    /// Checked as the operator tells a kubelet to end an attempt: the cause that it gives must be true.
    pub fn check_stop(&mut self, name: &str, cause: StopCause) {
        let pod = &self.kube.pods[name];
        let history = self.history_of(pod);
        let is_recent = |until: u64| self.now < until.saturating_add(EDIT_LAG);
        let has_run_out = |over: Scope| {
            let mut permits = self.permits.iter().filter(|permit| permit.over == over);
            permits.clone().any(|permit| is_recent(permit.until))
                && permits.any(|permit| self.now + SECOND >= permit.from + DRAIN_TIMEOUT)
        };
        let (what, is_true) = match cause {
            StopCause::Suspended => ("stopped by a person", is_recent(history.suspended_until)),
            StopCause::Timeout => {
                let is_late = history.first_bound.is_some_and(|at| self.now + SECOND >= at + SHORT_TIMEOUT);
                ("stopped for a timeout", is_late && is_recent(history.timed_until))
            }
            StopCause::Drain => {
                let is_drained = has_run_out(Scope::Pod(pod.view.uid.clone()))
                    || has_run_out(Scope::Node(pod.view.node.clone().unwrap_or_default()));
                ("stopped for a drain", is_drained && !self.is_last_attempt(pod))
            }
            StopCause::MasterLost => ("stopped for a lost master", self.is_forgotten(pod)),
            StopCause::ClusterSuspended | StopCause::ClusterDeleted => {
                let has_gone = self.kube.clusters[pod.cluster].is_none();
                ("stopped for its cluster", has_gone || has_run_out(Scope::Cluster(pod.cluster)))
            }
        };
        if !is_true && matches!(pod.life.stage, Stage::JvmStarting | Stage::Up) {
            return self
                .fail(format!("{LOST_WORK}: the driver {name} was stopped as {cause:?}, which is not so"));
        }
        self.note(what, || name.into());
        if cause == StopCause::Suspended {
            self.history(name).started.remove(name);
            self.life(name).program.is_excused = true;
        }
    }

    /// The operator deletes only a driver that has not started, has ended, or has been stopped already.
    pub fn check_driver_deletion(&mut self, name: &str) {
        let pod = &self.kube.pods[name];
        let is_stopping = pod.view.driver.as_ref().is_some_and(|driver| driver.is_stopping);
        if pod.life.has_process() && !is_stopping {
            return self.fail(format!("{LOST_WORK}: the driver {name} was deleted"));
        }
        self.note("driver withdrawn", || name.into());
    }

    /// No drain takes the master from under a job that has no retry left.
    pub fn check_master_deletion(&mut self, c: usize) {
        let is_at_stake = |pod: &&Pod| {
            let is_stopping = pod.view.driver.as_ref().is_some_and(|driver| driver.is_stopping);
            let id = pod.life.program.application.as_ref().filter(|_| pod.is(Role::Driver) && !is_stopping);
            id.is_some_and(|id| self.sparks[c].application(id).is_live())
                && !pod.view.deleting
                && self.is_last_attempt(pod)
        };
        let at_stake = self.kube.pods_of(c).find(is_at_stake).map(|pod| pod.view.name.clone());
        if let Some(name) = at_stake {
            self.fail(format!("{LOST_WORK}: the master was deleted under {name}, which has no retry left"));
        }
    }

    fn runs_of(&self, c: usize) -> impl Iterator<Item = (&Application, ApplicationStatus)> {
        let runs = self
            .jobs
            .objects
            .iter()
            .filter(move |(name, it)| cluster_of(name) == c && it.spec.schedule.is_none());
        runs.map(|(_, object)| (object, object.status.clone().unwrap_or_default()))
    }

    fn first_run_that_is_not(
        &self,
        c: usize,
        is_right: impl Fn(&Application, &ApplicationStatus) -> bool,
    ) -> Option<String> {
        let (object, status) = self.runs_of(c).find(|(object, status)| !is_right(object, status))?;
        Some(format!("{} is left as {status:?}", object.name_any()))
    }

    /// While other work still fills the cluster: a run that neither ends nor says truly what it waits for.
    pub fn stuck_job(&self, c: usize) -> Option<String> {
        self.first_run_that_is_not(c, |object, status| {
            self.is_settled(object, status) || self.waits_for_room(c, status) || self.waits_behind(c, status)
        })
    }

    /// Once the other work has ended: a run that another holds up, or a mended schedule that never runs.
    pub fn held_up_job(&self, c: usize) -> Option<String> {
        let idle = self.jobs.mended.iter().find(|name| cluster_of(name) == c);
        idle.map(|name| format!("{name} was mended, and never runs: {:?}", self.jobs.objects[name].status))
            .or_else(|| {
                self.first_run_that_is_not(c, |object, status| {
                    self.is_settled(object, status)
                        || (is_oversized(object) && self.waits_for_room(c, status))
                })
            })
    }

    /// At the very end: a run that has not ended although it could have, or whose status is not what happened.
    pub fn unfinished_job(&self, c: usize) -> Option<String> {
        self.first_run_that_is_not(c, |object, status| self.is_settled(object, status))
    }

    /// It has ended as its drivers did, or waits for something that only a person can change.
    fn is_settled(&self, object: &Application, status: &ApplicationStatus) -> bool {
        let (c, history) =
            (cluster_of(&object.name_any()), &self.jobs.histories[&object.uid().expect("a UID")]);
        match (status.phase, status.reason.as_str()) {
            (Phase::Failed, "InvalidSpec") | (Phase::Waiting, "ConfigMapMissing") => is_mistyped(object),
            (Phase::Succeeded | Phase::Failed, _) if object.spec.ttl.is_some() => false,
            (Phase::Succeeded, _) => history.succeeded.is_some(),
            (Phase::Failed, "SpecChanged") => history.started.is_empty(),
            (Phase::Failed, "Superseded") => history.succeeded.is_none() || history.was_stream,
            (Phase::Failed, "DeadlineExceeded") if history.timed_until > 0 => true,
            (Phase::Failed, _) => {
                let most_failures = history.started.len() as u32 + history.in_doubt;
                (history.succeeded.is_none() || history.was_stream)
                    && status.failures > object.spec.retries
                    && (status.failures <= most_failures || history.suspended_until > 0)
            }
            (Phase::Waiting, "ClusterMissing" | "ClusterNotReady") => !self.is_serving(c),
            (Phase::Waiting, "Queued") => !self.is_serving(c) && self.waits_behind(c, status),
            (Phase::Waiting, "DriverTooLarge") => is_oversized(object),
            // A corrected schedule does not remake a run that has had a driver, and a suspended one supersedes none.
            (Phase::Waiting, _) if is_oversized(object) && status.failures > 0 => {
                let parent = self.job_with(&controller_uid(&object.metadata));
                parent.is_some_and(|parent| parent.spec.suspend) && self.waits_for_room(c, status)
            }
            _ => false,
        }
    }

    fn waits_behind(&self, c: usize, status: &ApplicationStatus) -> bool {
        let is_ahead =
            |(_, other): (_, ApplicationStatus)| other.phase == Phase::Waiting && other.reason != "Queued";
        match status.reason.as_str() {
            "Queued" => self.runs_of(c).any(is_ahead),
            "PreviousDriverRuns" => {
                self.kube.pods_of(c).any(|pod| pod.is(Role::Driver) && pod.life.takes_room())
            }
            _ => false,
        }
    }

    /// It has a reason that names a lack of room, and does lack a driver's node or an executor.
    fn waits_for_room(&self, c: usize, status: &ApplicationStatus) -> bool {
        const ROOM: &[&str] = &[
            "QueueLimit",
            "FairShare",
            "NoRoom",
            "MaxWorkers",
            "BehindUncapped",
            "DriversHoldRoom",
            "Updating",
        ];
        let pod = self.kube.pods.get(&status.driver_pod).filter(|pod| pod.life.takes_room());
        let Some(pod) = pod else { return ROOM.contains(&status.reason.as_str()) };
        if pod.life.stage == Stage::Unbound {
            return status.reason == "DriverPending";
        }
        let servers = self.server_of(c).filter(|_| pod.view.is_shared_job()).map(|(_, id)| id);
        let Some(id) = pod.life.program.application.as_ref().or(servers.as_ref()) else {
            return pod.view.is_shared_job() && ROOM.contains(&status.reason.as_str());
        };
        let app = self.sparks[c].application(id);
        if !app.known {
            // Without a UI, the operator may be unable to tell for sure.
            return app.asks.tasks.is_none() && !status.reason.is_empty();
        }
        // A person may have scaled it to no executors, in which case its tasks wait for nothing that we could add.
        let asks_for_none = app.asks.executor_limit == Some(0);
        let says_so = status.reason == "NoExecutors" || app.asks.tasks.is_none();
        app.granted_cores() == 0
            && if asks_for_none { says_so } else { ROOM.contains(&status.reason.as_str()) }
    }
}
