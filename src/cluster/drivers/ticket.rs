//! What one claim needs: a node for its driver, and a worker's place for its first executor.

use std::sync::Arc;

use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::{names, quantity};
use tidepool_scaling::allocator::{Bound, PodRequirements};
use tidepool_scaling::autoscaler::packing::ExecutorRequest;

use super::{DriverRequest, pod};
use crate::cluster::demand::too_large;
use crate::cluster::master;
use crate::cluster::state::ClusterState;

#[derive(Clone, Debug, PartialEq)]
pub struct Needs {
    pub driver: Arc<PodRequirements>,
    pub executor: ExecutorRequest,
}

/// Whose driver it is, which decides the setting that a hint names.
#[derive(Clone, Copy)]
pub enum Claimant {
    Application,
    ConnectServer,
}

impl Claimant {
    pub fn of(claim: &DriverRequest, state: &ClusterState) -> Self {
        if claim.pod == names::server(&state.cluster().name) {
            Self::ConnectServer
        } else {
            Self::Application
        }
    }
}

/// Kept from round to round, since working it out means building a pod.
#[derive(Clone, Debug)]
pub struct SizedRequest {
    /// The generations of the Application and of the Cluster.
    built_from: (i64, i64),
    pub needs: Needs,
    /// Its driver has asked the master for an executor.
    pub is_served: bool,
}

impl SizedRequest {
    pub fn of(state: &ClusterState, claim: &DriverRequest, before: Option<Self>) -> Option<Self> {
        let Some(application) = &claim.application else { return before };
        let built_from = (application.generation, state.cluster().generation);
        if before.as_ref().is_some_and(|before| claim.has_pod || before.built_from == built_from) {
            return before;
        }
        let context = state.desired.build_context(&state.image_and_auth, master::intended(state), 0);
        let mut executor = pod::executor(&context, application);
        executor
            .devices_each
            .retain(|name, _| state.desired.rooms.iter().any(|room| room.devices.contains_key(name)));
        // One that cannot be built is admitted as nothing, and its own task then says what is wrong.
        let spec = pod(&context, application, 1).ok().and_then(|pod| pod.spec).unwrap_or_default();
        let needs = Needs { driver: Arc::new(PodRequirements::of(&spec)), executor };
        Some(Self { built_from, needs, is_served: false })
    }
}

/// Why needs could not be met even on an empty cluster.
#[derive(Debug)]
pub enum Misfit<'a> {
    /// No worker is large enough.
    Executor,
    /// The queue has room for this worker, but not beside the driver.
    Queue { bound: &'a Bound, worker: &'a PodRequirements },
}

impl Needs {
    /// `bounds` are those of the Cluster's queue.
    pub fn misfit<'a>(&self, state: &ClusterState<'a>, bounds: &'a [Bound]) -> Option<Misfit<'a>> {
        let desired = state.desired;
        let fitting = desired.groups().filter(|group| self.executor.fits(&desired.rooms[group.current()]));
        let workers: Vec<&PodRequirements> = fitting.map(|group| &*desired.shapes[group.current()]).collect();
        if workers.is_empty() {
            return Some(Misfit::Executor);
        }
        beyond_queue(&self.driver, &workers, bounds)
    }
}

impl Misfit<'_> {
    pub fn explain(&self, needs: &Needs, claimant: Claimant) -> Explanation {
        let Self::Queue { bound, worker } = self else { return too_large("executor", &needs.executor) };
        let (reason, subject, setting) = match claimant {
            Claimant::Application => (Reason::DriverTooLarge, "driver", "spec.driver"),
            Claimant::ConnectServer => (Reason::QueueLimit, "server", "spec.connect"),
        };
        let show = |amount| quantity::format(&bound.resource, amount);
        reason.because(format!(
            "Queue {:?} is limited to {} {}, but its {subject} requests {} and its first worker {}: make {setting} \
             smaller, or raise the Queue's spec.limit",
            bound.queue,
            show(bound.amount),
            bound.resource,
            show(requested(&needs.driver, bound)),
            show(requested(worker, bound)),
        ))
    }
}

/// Says so if the queue has room for one of the `workers`, and for none of them beside the driver.
fn beyond_queue<'a>(
    driver: &PodRequirements,
    workers: &[&'a PodRequirements],
    bounds: &'a [Bound],
) -> Option<Misfit<'a>> {
    let mut misfit = None;
    for worker in workers {
        if bounds.iter().any(|bound| requested(worker, bound) > bound.amount) {
            continue;
        }
        let is_passed =
            |bound: &&Bound| requested(driver, bound).saturating_add(requested(worker, bound)) > bound.amount;
        let bound = bounds.iter().find(is_passed)?;
        misfit.get_or_insert(Misfit::Queue { bound, worker });
    }
    misfit
}

fn requested(pod: &PodRequirements, bound: &Bound) -> i64 {
    if bound.resource == "pods" { 1 } else { pod.requests().get(&bound.resource).copied().unwrap_or(0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_is_too_large_only_if_no_worker_fits_the_queue_beside_it() {
        let pod = |cores: i64| PodRequirements::requesting([("cpu".into(), cores * 1000)].into());
        let bounds = [Bound { queue: "team".into(), resource: "cpu".into(), amount: 8000 }];
        for (driver, workers, is_too_large) in [
            (16, &[2][..], true),
            (7, &[2], true),
            (6, &[2], false),
            (6, &[4, 2], false),
            // No job at all fits this queue, which is no fault of the driver's.
            (1, &[9], false),
        ] {
            let shapes: Vec<_> = workers.iter().map(|cores| pod(*cores)).collect();
            let why = beyond_queue(&pod(driver), &Vec::from_iter(&shapes), &bounds);
            assert_eq!(why.is_some(), is_too_large, "{driver} cores beside {workers:?}: {why:?}");
        }
    }

    #[test]
    fn a_connect_server_that_its_queue_cannot_hold_is_told_its_own_settings() {
        let pod = PodRequirements::default();
        let bounds = [Bound { queue: "team".into(), resource: "pods".into(), amount: 1 }];
        let executor = ExecutorRequest {
            cores_each: None,
            memory_each_mib: 1,
            devices_each: [].into(),
            executors: 1,
            cores: 1,
        };
        let needs = Needs { driver: Arc::new(pod.clone()), executor };
        let why = beyond_queue(&pod, &[&pod], &bounds).unwrap().explain(&needs, Claimant::ConnectServer);
        assert_eq!(why.reason, Reason::QueueLimit);
        assert!(why.message.contains("make spec.connect smaller"), "{why:?}");
    }
}
