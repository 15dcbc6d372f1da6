//! Tells the archive what runs and how drivers ended, since an agent that has died tells it nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_common::text::printable;
use tidepool_common::time::elapsed;
use tidepool_wire::Id;
use tidepool_wire::runs::{Census, End, Executor, Outcome};

use crate::cluster::state::ClusterState;
use crate::spark::application::State;

/// An outcome is offered for this long. A gateway of an earlier release never confirms any.
const OFFER_TIME: Duration = Duration::from_hours(24);
const OUTCOMES_AT_ONCE: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct CensusTaker {
    /// What the archive has not confirmed. A pod may be deleted before it does.
    outcomes: BTreeMap<Id, Outcome>,
    /// What it has, of the pods that are still there.
    confirmed: BTreeSet<Id>,
}

impl CensusTaker {
    /// `None` if the cluster has no archive.
    pub fn take(&mut self, state: &ClusterState) -> Option<Census> {
        if state.cluster().history.is_none() {
            *self = Self::default();
            return None;
        }
        let pods = state.observed.kubernetes.pods.iter();
        let drivers: BTreeMap<_, _> = pods.filter_map(|pod| Some((run_id(pod)?, &**pod))).collect();
        for run in state.observed.gateway.iter().flat_map(|activity| &activity.kept_outcomes) {
            self.outcomes.remove(run);
            self.confirmed.insert(run.clone());
        }
        self.confirmed.retain(|run| drivers.contains_key(run));
        for (run, pod) in &drivers {
            if !self.confirmed.contains(run)
                && !self.outcomes.contains_key(run)
                && let Some(outcome) = outcome(run, pod)
            {
                self.outcomes.insert(run.clone(), outcome);
            }
        }
        self.outcomes.retain(|_, outcome| elapsed(outcome.at, state.now) < OFFER_TIME);

        // Until its last container has ended, a driver's own agent may yet hand everything over.
        let is_live = |run: &Id| drivers.get(run).is_some_and(|pod| pod.is_live_driver());
        let outcomes = self.outcomes.values().filter(|outcome| !is_live(&outcome.run));
        let running = state.snapshot().map(|snapshot| {
            let applications =
                snapshot.master.applications.iter().filter_map(|application| application.id.parse().ok());
            applications.chain(drivers.keys().filter(|run| is_live(run)).cloned()).collect()
        });
        Some(Census {
            running,
            outcomes: outcomes.take(OUTCOMES_AT_ONCE).cloned().collect(),
            unwatched: unwatched(state),
        })
    }
}

/// The ID that a driver's agent is given. `None` for any other pod.
fn run_id(pod: &PodView) -> Option<Id> {
    match pod.role? {
        Role::Driver => pod.name.parse().ok(),
        Role::Connect => format!("connect-{}", pod.uid).parse().ok(),
        _ => None,
    }
}

fn outcome(run: &Id, pod: &PodView) -> Option<Outcome> {
    let end = pod.driver.as_ref()?.end.as_ref()?;
    // A driver's pod is named `<application>-<hash>-<attempt>`.
    let name = if pod.role == Some(Role::Driver) { pod.name.rsplitn(3, '-').last()? } else { &pod.name };
    Some(Outcome {
        run: run.clone(),
        name: name.into(),
        started: pod.accepted.unwrap_or(pod.created),
        at: end.at?,
        end: End { exit_code: Some(end.exit_code?), message: printable(&end.message, 300) },
    })
}

fn unwatched(state: &ClusterState) -> Vec<Executor> {
    let without_agent = state
        .workers
        .iter()
        .filter(|worker| matches!(worker.pod.agent, ContainerState::Ended(_) | ContainerState::Stuck(_)));
    let workers: BTreeSet<_> = without_agent.filter_map(|worker| Some(&worker.listed?.id)).collect();
    let mut executors = Vec::new();
    for (application, page) in state.applications() {
        for row in
            page.executors.iter().filter(|row| row.state == State::Granted && workers.contains(&row.worker))
        {
            if let Ok(application) = application.parse() {
                executors.push(Executor { application, number: row.id });
            }
        }
    }
    executors
}
