//! What each queued driver and each application still asks for, and which of that counts as demand.

use std::time::Duration;

use super::{Memory, Survey, elapsed};
use crate::api::reason::{Explanation, Reason, WorkerState};
use crate::autoscaler::need::{ExecutorRequest, Room};
use crate::spark::master::{Application, Progress};
use crate::spark::{Snapshot, application, driver};

/// The master places an executor at once if it can, so this long beside an empty worker means never.
const PASSED_OVER: Duration = Duration::from_secs(10);
/// Then the application is offered one worker again, in case we were wrong.
const WRITTEN_OFF: Duration = Duration::from_secs(600);

/// A driver or an application that is short of something, or holds others up.
pub struct Asker<'a> {
    pub id: &'a str,
    pub user: &'a str,
    /// What counts as demand.
    pub ask: Option<ExecutorRequest>,
    /// Why more workers alone would not help it.
    pub finding: Option<Explanation>,
}

/// In the order in which the master serves them: drivers, then applications.
pub fn askers<'a>(survey: &Survey<'a>, reading: &'a Snapshot, memory: &mut Memory) -> Vec<Asker<'a>> {
    let groups = &survey.cluster().groups;
    let fits = |ask: &ExecutorRequest| {
        groups.iter().any(|group| ask.fits(Room { cores: group.cores, memory_mib: group.memory_mib }))
    };
    let mut askers = Vec::new();
    for driver in reading.master.drivers.iter().filter(|driver| driver.state == Progress::Submitted) {
        let cores = driver.cores.max(1);
        let ask = ExecutorRequest {
            cores_each: Some(cores),
            memory_each_mib: driver.memory_mib,
            executors: 1,
            cores,
        };
        let finding = (!fits(&ask)).then(|| too_large("driver", &ask));
        askers.push(Asker { id: &driver.id, user: "", ask: Some(ask).filter(fits), finding });
    }
    let mut uncapped = None;
    for application in &reading.master.applications {
        let Some(page) = reading.applications.get(&application.id) else { continue };
        let mut ask = unmet(application, page, reading.drivers.get(&application.id));
        let obstacle = match uncapped {
            _ if ask.is_met() => None,
            _ if !fits(&ask) => Some(too_large("executor", &ask)),
            Some(first) => Some(Reason::BehindUncapped.because(format!(
                "{first} is ahead of it and takes every worker: end it, or give it spark.cores.max or dynamic allocation"
            ))),
            None => None,
        };
        let obstacle = obstacle.or(passes_over(survey, application, &mut ask, memory));
        let counted = Some(ask).filter(|ask| obstacle.is_none() && !ask.is_met());
        let mut finding = obstacle;
        if page.is_uncapped() && fits(&ask) && finding.is_none() && uncapped.is_none() {
            uncapped = Some(&application.id);
            finding = Some(Reason::Uncapped.because(
                "it has no cap, so it takes every worker and keeps it: set spark.cores.max or \
                 spark.dynamicAllocation.enabled=true",
            ));
        }
        if counted.is_some() || finding.is_some() {
            askers.push(Asker { id: &application.id, user: &application.user, ask: counted, finding });
        }
    }
    askers
}

fn unmet(
    application: &Application,
    page: &application::Page,
    driver: Option<&driver::Report>,
) -> ExecutorRequest {
    let size = driver.and_then(|driver| driver.executor_size);
    let cores_each = size.map_or(page.executor_cores, |size| size.cores).map(|cores| cores.max(1));
    let left = |limit: Option<u32>, granted| limit.map_or(u32::MAX, |limit| limit.saturating_sub(granted));
    let mut ask = ExecutorRequest {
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
                ask.cores = short.checked_next_multiple_of(cores_each.unwrap_or(1)).unwrap_or(short);
            }
            None => ask.executors = u32::from(page.cores_granted == 0),
        }
    }
    ask
}

fn too_large(what: &str, ask: &ExecutorRequest) -> Explanation {
    let cores = ask.cores_each.map(|cores| format!("{cores} cores and ")).unwrap_or_default();
    Reason::ExecutorTooLarge.because(format!(
        "its {what} needs {cores}{}Mi, which no worker group offers: lower spark.{what}.cores or \
         spark.{what}.memory, or add a larger group",
        ask.memory_each_mib
    ))
}

/// Catches what the master's pages do not show, such as a need for GPUs.
fn passes_over(
    survey: &Survey,
    application: &Application,
    ask: &mut ExecutorRequest,
    memory: &mut Memory,
) -> Option<Explanation> {
    let now = survey.now;
    let kept = memory.applications.get_mut(&application.id)?;
    let mut empty = survey.workers.iter().filter(|w| w.state == WorkerState::Idle).filter_map(|w| w.listed);
    let beside = !ask.is_met() && empty.any(|w| ask.fits(Room { cores: w.cores, memory_mib: w.memory_mib }));
    kept.passing_over_since = beside.then(|| kept.passing_over_since.unwrap_or(now));
    if kept.passing_over_since.is_some_and(|since| elapsed(since, now) >= PASSED_OVER) {
        kept.written_off_at = Some(now);
    }
    if ask.is_met() {
        kept.written_off_at = None;
    }
    if elapsed(kept.written_off_at?, now) >= WRITTEN_OFF {
        ask.executors = 1;
        return None;
    }
    Some(Reason::WorkerUnused.because(
        "the master did not give it an empty worker, so more would not help: check its executors' cores, \
         memory and resources against the worker groups",
    ))
}
