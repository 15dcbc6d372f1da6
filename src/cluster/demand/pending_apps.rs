//! What each queued driver and each application still asks for, and which of that counts as demand.

use tidepool_api::reason::{Explanation, Reason};
use tidepool_scaling::autoscaler::packing::{Devices, ExecutorRequest};

use super::barrier::Barriers;
use super::failing::Failing;
use super::passed_over::PassedOver;
use super::{executors, progress};
use crate::cluster::rollouts::RevisionsInUse;
use crate::cluster::state::ClusterState;
use crate::spark::Snapshot;
use crate::spark::application::Page;
use crate::spark::master::{AppState, Application, Driver};

/// A driver or an application that is short of something, or holds others up.
#[derive(Default)]
pub struct PendingApp {
    pub id: String,
    pub user: String,
    /// What counts as demand.
    pub requests: Vec<ExecutorRequest>,
    /// Why more workers alone would not help it.
    pub obstacle: Option<Explanation>,
    /// It takes every worker that appears.
    pub takes_all: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PendingApps {
    pub passed_over: PassedOver,
    pub failing: Failing,
    barriers: Barriers,
}

impl PendingApps {
    /// In the order in which the master serves them: drivers, then applications.
    pub fn of(&mut self, state: &ClusterState, snapshot: &Snapshot) -> (Vec<PendingApp>, RevisionsInUse) {
        self.passed_over.follow(&snapshot.master);
        self.barriers.follow(&snapshot.work);
        let in_use = RevisionsInUse { known: Vec::new(), is_complete: true };
        let mut round = Round { kept: self, state, snapshot, in_use, uncapped: None };
        let queued =
            snapshot.master.drivers.iter().zip(0..).filter(|(it, _)| it.state == AppState::Submitted);
        let mut all: Vec<_> = queued.map(|(driver, ahead)| round.driver(driver, ahead)).collect();
        all.extend(snapshot.master.applications.iter().map(|application| round.application(application)));
        all.retain(|pending| !pending.requests.is_empty() || pending.obstacle.is_some());
        (all, round.in_use)
    }
}

struct Round<'a> {
    kept: &'a mut PendingApps,
    state: &'a ClusterState<'a>,
    snapshot: &'a Snapshot,
    in_use: RevisionsInUse,
    /// The first application that takes every worker.
    uncapped: Option<&'a str>,
}

impl<'a> Round<'a> {
    fn driver(&mut self, driver: &Driver, ahead: u32) -> PendingApp {
        let cores = driver.cores.max(1);
        let cores_each = Some(cores);
        let memory_each_mib = driver.memory_mib;
        let mut requests =
            vec![ExecutorRequest { cores_each, memory_each_mib, executors: 1, cores, ..Default::default() }];
        let mut obstacle = self.keep_what_fits(&driver.id, "driver", &mut requests);
        if self.kept.passed_over.check(self.state, (&driver.id, ahead), &mut requests, false) {
            requests.clear();
            obstacle = Some(match self.state.master.and_then(|pod| pod.max_drivers).filter(|most| ahead >= *most) {
                Some(most) => Reason::MaxDrivers.because(format!(
                    "the master runs {most} drivers at once, so that their executors have room: wait, or set \
                     spark.deploy.maxDrivers"
                )),
                None => unused("driver", &Devices::new()),
            });
        }
        PendingApp { id: driver.id.clone(), requests, obstacle, ..PendingApp::default() }
    }

    fn application(&mut self, application: &'a Application) -> PendingApp {
        let state = self.state;
        let id = &application.id;
        let mut it = PendingApp { id: id.clone(), user: state.user(application), ..PendingApp::default() };
        let Some(page) = self.snapshot.applications.get(id) else {
            self.in_use.is_complete = false;
            // A doubt already says what is wrong, and it is usually over by the next look.
            if self.snapshot.doubt.is_none() {
                let memory_each_mib = application.executor_memory_mib;
                let one =
                    ExecutorRequest { memory_each_mib, executors: 1, cores: u32::MAX, ..Default::default() };
                if application.cores == 0 {
                    it.requests.push(one);
                }
                self.keep_what_fits(id, "executor", &mut it.requests);
                if self.kept.passed_over.check(state, (id, application.cores), &mut it.requests, true) {
                    it.requests.clear();
                }
                it.obstacle = Some(Reason::Unreadable.because(
                    "the master's page for it cannot be read, so it is grown to only one worker: check its \
                     spark.cores.max and dynamic allocation settings, and the master's log",
                ));
            }
            return it;
        };
        it.requests = executors::unmet(state, self.snapshot, application, page);
        let work = state.work(id);
        let barrier = work.filter(|work| work.barrier_waits);
        let barrier =
            barrier.map(|work| self.kept.barriers.serve(id, page, work, &mut it.requests[0], state.now));
        self.in_use.is_complete &=
            page.executor_cores.is_some() || work.is_some_and(|work| work.settings.is_some());

        // A group may offer more than we know of, so a device that none is known to have rules none out.
        let mut unoffered = Devices::new();
        for request in &mut it.requests {
            let is_known =
                |name: &String| state.desired.rooms.iter().any(|room| room.devices.contains_key(name));
            let unknown: Vec<_> = request.devices_each.extract_if(.., |name, _| !is_known(name)).collect();
            unoffered.extend(unknown.into_iter().filter(|_| !request.is_met()));
        }
        let fits = state.desired.rooms.iter().any(|room| it.requests[0].fits(room));
        let over_cap = larger_than_cap(page, &it.requests[0]);
        it.obstacle = self.keep_what_fits(id, "executor", &mut it.requests).or(over_cap);
        let failing = self.kept.failing.check(state, id);
        if let Some(first) = self.uncapped.filter(|_| !it.requests.is_empty()) {
            it.requests.clear();
            it.obstacle = Some(Reason::BehindUncapped.because(format!(
                "{first} is ahead of it and takes every worker: end it, or give it spark.cores.max or dynamic allocation"
            )));
        }
        if self.kept.passed_over.check(
            state,
            (id, application.cores),
            &mut it.requests,
            !unoffered.is_empty(),
        ) {
            it.requests.clear();
            it.obstacle = Some(unused("executor", &unoffered));
        }
        it.takes_all = page.is_uncapped() && fits && it.obstacle.is_none() && self.uncapped.is_none();
        if it.takes_all {
            self.uncapped = Some(id);
        }
        if failing.is_some() {
            // It keeps one executor, so that it shows when the fault is mended.
            it.requests.truncate(usize::from(application.cores == 0));
            it.requests.iter_mut().for_each(|request| request.executors = 1);
        }
        let straggler = progress::straggler(state, id).filter(|_| !it.requests.is_empty());
        it.obstacle = failing.or(it.obstacle).or(barrier).or(straggler).or(it.takes_all.then(|| {
            Reason::Uncapped.because(
                "it has no cap, so it takes every worker and keeps it: set spark.cores.max or \
                 spark.dynamicAllocation.enabled=true",
            )
        }));
        it
    }

    /// Drops the requests that are met or fit nowhere, and notes those that only an earlier revision fits.
    fn keep_what_fits(
        &mut self,
        id: &str,
        what: &str,
        requests: &mut Vec<ExecutorRequest>,
    ) -> Option<Explanation> {
        let desired = self.state.desired;
        let mut obstacle = None;
        requests.retain(|request| {
            let fitting = || desired.revisions().filter(|revision| request.fits(&desired.rooms[*revision]));
            // An earlier revision of the same group is kept by its rollout, until the new one has run.
            let removed = fitting()
                .find(|revision| desired.has_worked(*revision))
                .filter(|revision| desired.group_of(*revision).is_none());
            let first = removed.or(fitting().next());
            if let Some(earlier) = first.filter(|revision| !desired.is_current(*revision)) {
                self.in_use.known.push((earlier, id.into()));
            }
            if first.is_none() && !request.is_met() {
                obstacle = Some(too_large(what, request));
            }
            first.is_some() && !request.is_met()
        });
        obstacle
    }
}

pub fn too_large(what: &str, request: &ExecutorRequest) -> Explanation {
    let cores = request.cores_each.map(|cores| format!("{cores} cores and ")).unwrap_or_default();
    let devices = request.devices_each.iter().map(|(name, count)| format!(" with {count} {name}"));
    Reason::ExecutorTooLarge.because(format!(
        "its {what} needs {cores}{}Mi{}, which no worker group offers: lower spark.{what}.cores or \
         spark.{what}.memory, or add a larger group",
        request.memory_each_mib,
        String::from_iter(devices),
    ))
}

/// A program or a driver of the user's own can set a cap that no validation sees.
fn larger_than_cap(page: &Page, request: &ExecutorRequest) -> Option<Explanation> {
    let cap = page.core_cap?;
    let size = request.cores_each?;
    let is_starved = request.executors > 0 && page.cores_granted == 0 && cap < size;
    is_starved.then(|| {
        Reason::ExecutorTooLarge.because(format!(
            "its executor needs {size} cores, more than its cap of {cap}, so it will never get one: set \
             spark.executor.cores={cap}, or raise spark.cores.max"
        ))
    })
}

fn unused(what: &str, unoffered: &Devices) -> Explanation {
    Reason::WorkerUnused.because(match unoffered.first_key_value() {
        Some((name, count)) => format!(
            "its {what}s need {count} {name}, which no worker group offers: add one whose podTemplate has a limit \
             such as example.com/{name}"
        ),
        None => format!(
            "the master did not give it an empty worker, so more would not help: check its {what}s' cores, memory \
             and resources against the worker groups"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_wants_an_executor_above_its_cap_is_told_so() {
        for (core_cap, cores_each, executors, is_told) in [
            (Some(1), Some(2), 1, true),
            (Some(2), Some(2), 1, false),
            (Some(1), Some(2), 0, false),
            (Some(1), None, 1, false),
            (None, Some(2), 1, false),
        ] {
            let page = Page { core_cap, ..Page::default() };
            let request = ExecutorRequest { cores_each, executors, ..Default::default() };
            assert_eq!(larger_than_cap(&page, &request).is_some(), is_told, "{page:?} {request:?}");
        }
    }
}
