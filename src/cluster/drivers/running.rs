//! What an Application is told of a driver that has a pod: what it waits for, what waits for it, and when it must end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{PodView, StopCause};
use tidepool_common::time::elapsed;

use super::{DriverRequest, HeldNode, Progress, STARTUP_WINDOW};
use crate::cluster::connect;
use crate::cluster::demand::{PendingApp, Requested};
use crate::cluster::planner::Obstacles;
use crate::cluster::state::ClusterState;
use crate::runtime::cache::Dependents;
use crate::runtime::spark::Host;
use crate::spark::Snapshot;
use crate::spark::master::Application;
use crate::spark::unlisted::{Finding, Suspect};

/// After this, tasks that wait while none runs always get a reason.
const STARVED: Duration = Duration::from_secs(60);
/// A job that no worker or executor is coming for, and that has been starved for this long, will stay so.
const STARVED_FOR_GOOD: Duration = Duration::from_secs(30);
/// A master that restarts is usually back by then, and each reason is a write to every job that runs.
const MASTER_ABSENCE: Duration = Duration::from_secs(20);

/// The running drivers that no application of the master's has named, each with the way to its pod.
pub fn suspects(
    cached: &Dependents,
    master: Option<&PodView>,
    snapshot: &Snapshot,
    host: impl Fn(&PodView) -> Option<Arc<dyn Host>>,
) -> Vec<Suspect> {
    let named: Vec<&str> =
        snapshot.work.values().filter_map(|work| work.settings.as_ref()?.pod.as_deref()).collect();
    let suspect = |pod: &Arc<PodView>| {
        let driver = pod
            .driver
            .as_ref()
            .filter(|driver| driver.takes_room && !driver.is_shared && !named.contains(&pod.name.as_str()))?;
        Some(Suspect {
            uid: pod.uid.clone(),
            host: host(pod)?,
            ui_port: driver.ui_port,
            predates_master: master.is_some_and(|master| pod.created < master.created),
        })
    };
    cached.pods.iter().filter_map(suspect).collect()
}

/// How long things have lasted.
#[derive(Clone, Debug, Default)]
pub struct Timers {
    /// By pod UID.
    drivers: BTreeMap<String, DriverTimers>,
    master_absent_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default)]
struct DriverTimers {
    drained_since: Option<Timestamp>,
    /// Since when this many tasks have waited, and none has run.
    starved: Option<(u32, Timestamp)>,
}

/// One round's view of the drivers that have pods.
pub struct Survey<'a> {
    pub state: &'a ClusterState<'a>,
    pub requested: &'a Requested,
    pub obstacles: &'a Obstacles,
    /// By pod.
    pub applications: BTreeMap<&'a str, &'a Application>,
}

impl Timers {
    pub fn advance(&mut self, survey: &Survey) {
        let state = survey.state;
        let now = survey.state.now;
        let mut earlier = std::mem::take(&mut self.drivers);
        for pod in state.drivers() {
            let before = earlier.remove(&pod.uid).unwrap_or_default();
            let drained_since = state.should_drain(pod).then(|| before.drained_since.unwrap_or(now));
            let starved = match survey.waiting_tasks(pod) {
                _ if state.snapshot().is_none() => before.starved,
                Some(tasks) if before.starved.is_some_and(|(known, _)| known == tasks) => before.starved,
                tasks => tasks.map(|tasks| (tasks, now)),
            };
            self.drivers.insert(pod.uid.clone(), DriverTimers { drained_since, starved });
        }
        self.master_absent_since =
            state.snapshot().is_none().then(|| self.master_absent_since.unwrap_or(now));
    }

    fn drained_for(&self, pod: &PodView, now: Timestamp) -> Option<Duration> {
        Some(elapsed(self.drivers.get(&pod.uid)?.drained_since?, now))
    }

    fn starved_for(&self, pod: &PodView, now: Timestamp) -> Option<Duration> {
        let (_, since) = self.drivers.get(&pod.uid)?.starved?;
        Some(elapsed(since, now))
    }
}

impl Survey<'_> {
    pub fn progress(&self, claim: &DriverRequest, pod: &PodView, timers: &Timers) -> Progress {
        Progress {
            app_id: self.application(pod).map(|application| application.id.clone()),
            first_executors: self.first_executors(pod),
            obstacle: self.obstacle(pod, timers),
            held_node: self.lost_node(pod).or_else(|| self.drained_node(claim, pod)),
            stop: self.stop(claim, pod, timers),
            withdraws: self.withdraws(pod),
        }
    }

    fn application(&self, pod: &PodView) -> Option<&Application> {
        self.applications.get(pod.name.as_str()).copied()
    }

    fn pending(&self, application: &Application) -> Option<&PendingApp> {
        self.requested.pending_apps.iter().find(|pending| pending.id == application.id)
    }

    fn finding(&self, pod: &PodView) -> Option<Finding> {
        self.state.unlisted(pod)
    }

    /// How many of its tasks wait, if some do and none runs.
    fn waiting_tasks(&self, pod: &PodView) -> Option<u32> {
        let stages = self.state.work(&self.application(pod)?.id)?.stages.as_ref()?;
        (stages.total() > 0 && !stages.has_running_tasks).then(|| stages.total())
    }

    fn first_executors(&self, pod: &PodView) -> Option<u32> {
        let application = self
            .application(pod)
            .filter(|application| application.age_millis < STARTUP_WINDOW.as_millis() as i64)?;
        let page = self.state.snapshot()?.applications.get(&application.id)?;
        let request = self.pending(application).and_then(|pending| pending.requests.first());
        let lacking = request
            .map_or(0, |request| request.executors.min(request.cores / request.cores_each.unwrap_or(1)));
        Some(page.executors_granted.saturating_add(lacking)).filter(|executors| *executors > 0)
    }

    fn stop(&self, claim: &DriverRequest, pod: &PodView, timers: &Timers) -> Option<StopCause> {
        let state = self.state;
        let cluster = self.state.cluster();
        if let Some(since) = state.stopping_since {
            let is_starved = timers.starved_for(pod, state.now) >= Some(STARVED_FOR_GOOD)
                && elapsed(since, state.now) >= STARVED_FOR_GOOD
                && self.application(pod).is_some_and(|application| application.cores == 0);
            if is_starved || elapsed(since, state.now) >= cluster.drain_timeout {
                return Some(self.shutdown());
            }
        }
        let is_forgotten =
            self.finding(pod) == Some(Finding::Forgotten) || self.has_lost_its_request(pod, timers);
        if is_forgotten && !state.is_lost(pod) {
            return Some(StopCause::MasterLost);
        }
        let is_drained = timers.drained_for(pod, state.now) >= Some(cluster.drain_timeout);
        (is_drained && !claim.is_last_attempt).then_some(StopCause::Drain)
    }

    /// A master does not store how many executors dynamic allocation has asked for, and a driver repeats that number
    /// only when it changes. While its tasks wait and it has no executor, it never does.
    fn has_lost_its_request(&self, pod: &PodView, timers: &Timers) -> bool {
        let state = self.state;
        let (Some(master), Some(application)) = (state.master, self.application(pod)) else { return false };
        let page = state.snapshot().and_then(|snapshot| snapshot.applications.get(&application.id));
        let was_recovered = master
            .started
            .is_some_and(|started| application.age_millis > elapsed(started, state.now).as_millis() as i64);
        was_recovered
            && page.is_some_and(|page| page.executor_limit == Some(0) && page.executors_granted == 0)
            && timers.starved_for(pod, state.now) >= Some(STARVED_FOR_GOOD)
    }

    /// A new image or secret may be the fix for a driver that cannot start.
    fn withdraws(&self, pod: &PodView) -> bool {
        let state = self.state;
        state.cluster().stopping()
            || state.should_drain(pod)
            || pod.image_and_auth.as_ref() != Some(&state.image_and_auth)
    }

    fn shutdown(&self) -> StopCause {
        if self.state.cluster().deleted_at.is_some() {
            StopCause::ClusterDeleted
        } else {
            StopCause::ClusterSuspended
        }
    }

    fn lost_node(&self, pod: &PodView) -> Option<HeldNode> {
        let node = pod.node.clone().filter(|_| self.state.is_lost(pod))?;
        let why = Reason::NodeLost.because(format!(
            "its node {node} is lost, and the driver may still run there: once the node is off, delete the Node or \
             give it the taint node.kubernetes.io/out-of-service"
        ));
        Some(HeldNode { node, why })
    }

    fn drained_node(&self, claim: &DriverRequest, pod: &PodView) -> Option<HeldNode> {
        if !claim.is_last_attempt || !pod.is_running() || pod.deleting {
            return None;
        }
        let state = self.state;
        let (held, what) = if state.should_drain(pod) {
            (pod, "its driver")
        } else {
            (state.master.filter(|master| state.should_drain(master))?, "its Spark master")
        };
        let node = held.node.clone()?;
        let why = Reason::HoldsNode.because(format!(
            "it has no retry left, so the drain of node {node}, which has {what}, waits for it to end: to let the \
             drain go ahead, raise spec.retries or set spec.suspend"
        ));
        Some(HeldNode { node, why })
    }

    fn obstacle(&self, pod: &PodView, timers: &Timers) -> Option<Explanation> {
        let state = self.state;
        let cluster = self.state.cluster();
        if let Some(lost) = self.lost_node(pod) {
            return Some(lost.why);
        }
        if cluster.stopping() {
            let (reason, what) = match self.shutdown() {
                StopCause::ClusterDeleted => (Reason::ClusterDeleted, "being deleted"),
                _ => (Reason::ClusterSuspended, "suspended"),
            };
            return Some(reason.because(format!(
                "its Cluster is {what}, so it gets no more workers, and is stopped unless it ends within drainTimeout"
            )));
        }
        if let Err(why) = &state.observed.spark {
            let is_long =
                timers.master_absent_since.is_some_and(|since| elapsed(since, state.now) >= MASTER_ABSENCE);
            return is_long.then(|| self.obstacles.unready.as_ref().unwrap_or(why).of_cluster(&cluster.name));
        }
        if pod.is_shared_job() {
            return self.obstacle(connect::server(state)?, timers);
        }
        let Some(application) = self.application(pod) else { return self.obstacle_without_ui(pod) };
        let is_starved = timers.starved_for(pod, state.now) >= Some(STARVED);
        match self.pending(application) {
            Some(pending) => Some(self.why_short(application, pending)),
            None => is_starved.then(|| no_executors(application)),
        }
    }

    /// That a job has no cap explains why it wants more executors, but not why it lacks its first.
    fn why_short(&self, application: &Application, pending: &PendingApp) -> Explanation {
        let shared = self.obstacles.shared.as_ref();
        let why = pending.why(shared);
        match shared {
            Some(shared) if why.reason == Reason::Uncapped && application.cores == 0 => shared.clone(),
            _ => why,
        }
    }

    /// A driver without a UI cannot say which application is its own, nor whether it has tasks.
    fn obstacle_without_ui(&self, pod: &PodView) -> Option<Explanation> {
        const UNSURE: &str =
            "its Spark UI does not answer, so the operator cannot tell which application is its own";
        let state = self.state;
        let is_established = pod.accepted.is_some_and(|at| elapsed(at, state.now) >= STARVED);
        if !pod.is_running() || !is_established || state.snapshot().is_none() {
            return None;
        }
        if let Some((application, why)) = self.likeliest_starved(pod) {
            return Some(
                why.reason.because(format!("{UNSURE}; {} has no executor: {}", application.id, why.message)),
            );
        }
        let master = state.master?;
        let may_be_lost = self.finding(pod).is_some() && pod.created < master.created && !master.recovers;
        may_be_lost.then(|| {
            Reason::MasterLost.because(format!(
                "the master was replaced without its state, and {UNSURE}: if it makes no progress, delete pod {}",
                pod.name
            ))
        })
    }

    /// Of the applications that have named no pod and wait for their first core, the one that may best stand for this
    /// driver. That is one which is younger than the pod, and waits for what all wait for.
    fn likeliest_starved(&self, pod: &PodView) -> Option<(&Application, Explanation)> {
        let state = self.state;
        let shared = self.obstacles.shared.as_ref();
        let snapshot = state.snapshot()?;
        let why_starved = |application: &Application| match self.pending(application) {
            Some(pending) => Some(self.why_short(application, pending)),
            None => snapshot.applications.get(&application.id)?.is_short().then(|| no_executors(application)),
        };
        let pod_age_millis = elapsed(pod.created, state.now).as_millis() as i64;
        let unidentified = snapshot.unidentified();
        unidentified
            .filter(|application| application.cores == 0)
            .filter_map(|application| Some((application, why_starved(application)?)))
            .min_by_key(|(application, why)| (application.age_millis > pod_age_millis, Some(why) != shared))
    }
}

/// For an application that more workers would not help, when nothing better is known.
fn no_executors(application: &Application) -> Explanation {
    Reason::NoExecutors.because(if application.cores == 0 {
        "it has no executor, and asks the master for none that could start: check that spark.cores.max is at least \
         spark.executor.cores, and its dynamic allocation settings"
    } else {
        "its tasks wait although the master has given it executors: look in its driver's log and its executors' logs \
         for why they do not register or take no task"
    })
}
