//! What each queued driver and each application still asks for, and which of that counts as demand.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::room;
use crate::api::reason::{Explanation, Reason, WorkerState};
use crate::autoscaler::need::{ExecutorRequest, Room};
use crate::cluster::state::ClusterState;
use crate::runtime::clock::elapsed;
use crate::spark::master::{Application, Progress};
use crate::spark::{Snapshot, application, driver};

/// The master places an executor at once if it can, so this long beside an empty worker means never.
const PASSED_OVER: Duration = Duration::from_secs(10);
/// Then the application is offered one worker again, in case we were wrong.
const WRITTEN_OFF: Duration = Duration::from_secs(600);

/// A driver or an application that is short of something, or holds others up.
pub struct Requester {
    pub id: String,
    pub user: String,
    /// What counts as demand.
    pub request: Option<ExecutorRequest>,
    /// Why more workers alone would not help it.
    pub obstacle: Option<Explanation>,
}

/// In the order in which the master serves them: drivers, then applications.
pub fn of(state: &ClusterState, snapshot: &Snapshot, passed_over: &mut PassedOver) -> Vec<Requester> {
    let fits =
        |request: &ExecutorRequest| state.cluster().groups.iter().any(|group| request.fits(room(group)));
    passed_over.follow(snapshot);
    let mut requesters = Vec::new();
    for driver in snapshot.master.drivers.iter().filter(|driver| driver.state == Progress::Submitted) {
        let cores = driver.cores.max(1);
        let request = ExecutorRequest {
            cores_each: Some(cores),
            memory_each_mib: driver.memory_mib,
            executors: 1,
            cores,
        };
        let obstacle = (!fits(&request)).then(|| too_large("driver", &request));
        requesters.push(Requester {
            id: driver.id.clone(),
            user: String::new(),
            request: Some(request).filter(fits),
            obstacle,
        });
    }
    let mut uncapped = None;
    for application in &snapshot.master.applications {
        let Some(page) = snapshot.applications.get(&application.id) else { continue };
        let mut request = unmet(application, page, snapshot.drivers.get(&application.id));
        let obstacle = match uncapped {
            _ if request.is_met() => None,
            _ if !fits(&request) => Some(too_large("executor", &request)),
            Some(first) => Some(Reason::BehindUncapped.because(format!(
                "{first} is ahead of it and takes every worker: end it, or give it spark.cores.max or dynamic allocation"
            ))),
            None => None,
        };
        let mut obstacle = obstacle.or(passed_over.check(state, application, &mut request));
        let counted = Some(request).filter(|request| obstacle.is_none() && !request.is_met());
        if page.is_uncapped() && fits(&request) && obstacle.is_none() && uncapped.is_none() {
            uncapped = Some(&application.id);
            obstacle = Some(Reason::Uncapped.because(
                "it has no cap, so it takes every worker and keeps it: set spark.cores.max or \
                 spark.dynamicAllocation.enabled=true",
            ));
        }
        if counted.is_some() || obstacle.is_some() {
            requesters.push(Requester {
                id: application.id.clone(),
                user: application.user.clone(),
                request: counted,
                obstacle,
            });
        }
    }
    requesters
}

fn unmet(
    application: &Application,
    page: &application::Page,
    driver: Option<&driver::Report>,
) -> ExecutorRequest {
    let size = driver.and_then(|driver| driver.executor_size);
    let cores_each = size.map_or(page.executor_cores, |size| size.cores).map(|cores| cores.max(1));
    let left = |limit: Option<u32>, granted| limit.map_or(u32::MAX, |limit| limit.saturating_sub(granted));
    let mut request = ExecutorRequest {
        cores_each,
        memory_each_mib: application.executor_memory_mib,
        executors: left(page.executor_limit, page.executors_granted),
        cores: left(page.core_cap, page.cores_granted),
    };
    if page.is_uncapped() {
        match driver.and_then(|driver| driver.runnable_tasks) {
            Some(tasks) => {
                let cores = tasks.saturating_mul(size.map_or(1, |size| size.cores_per_task));
                let short = cores.saturating_sub(page.cores_granted);
                request.cores = short.checked_next_multiple_of(cores_each.unwrap_or(1)).unwrap_or(short);
            }
            None => request.executors = u32::from(page.cores_granted == 0),
        }
    }
    request
}

fn too_large(what: &str, request: &ExecutorRequest) -> Explanation {
    let cores = request.cores_each.map(|cores| format!("{cores} cores and ")).unwrap_or_default();
    Reason::ExecutorTooLarge.because(format!(
        "its {what} needs {cores}{}Mi, which no worker group offers: lower spark.{what}.cores or \
         spark.{what}.memory, or add a larger group",
        request.memory_each_mib
    ))
}

/// Catches what the master's pages do not show, such as a need for GPUs. By application ID.
#[derive(Clone, Debug, Default)]
pub struct PassedOver(BTreeMap<String, Waited>);

#[derive(Clone, Copy, Debug, Default)]
struct Waited {
    /// What it had. With more or less, it starts afresh.
    cores: u32,
    /// Since when it has waited beside an empty worker that should have suited it.
    since: Option<Timestamp>,
    written_off_at: Option<Timestamp>,
}

impl PassedOver {
    pub fn forgive(&mut self) {
        self.0.values_mut().for_each(|waited| waited.written_off_at = None);
    }

    fn follow(&mut self, snapshot: &Snapshot) {
        let applications = &snapshot.master.applications;
        self.0.retain(|id, waited| applications.iter().any(|app| app.id == *id && app.cores == waited.cores));
    }

    fn check(
        &mut self,
        state: &ClusterState,
        application: &Application,
        request: &mut ExecutorRequest,
    ) -> Option<Explanation> {
        if request.is_met() {
            self.0.remove(&application.id);
            return None;
        }
        let (now, fresh) = (state.now, Waited { cores: application.cores, ..Waited::default() });
        let waited = self.0.entry(application.id.clone()).or_insert(fresh);
        let mut empty =
            state.workers.iter().filter(|w| w.state == WorkerState::Idle).filter_map(|w| w.listed);
        let beside = empty.any(|w| request.fits(Room { cores: w.cores, memory_mib: w.memory_mib }));
        waited.since = beside.then(|| waited.since.unwrap_or(now));
        if waited.since.is_some_and(|since| elapsed(since, now) >= PASSED_OVER) {
            waited.written_off_at = Some(now);
        }
        if elapsed(waited.written_off_at?, now) >= WRITTEN_OFF {
            request.executors = 1;
            return None;
        }
        Some(Reason::WorkerUnused.because(
            "the master did not give it an empty worker, so more would not help: check its executors' cores, \
             memory and resources against the worker groups",
        ))
    }
}
