//! Python packages. Each distinct set is installed once, by a pod of its own, which then hands it out to drivers.
//!
//! ```text
//! a claim needs a set ─▶ pod <name>-packages-<id> runs uv ─▶ ready ─▶ the claim joins the drivers' line
//! ```
//!
//! So a set that cannot be installed costs no worker, and the code that one job's packages run at their installation
//! reaches no other set.

mod pod;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::names;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_common::backoff::Waits;
use tidepool_common::time::elapsed;

pub use self::pod::{PackageSet, check, interpreter, key};
use super::action::Action;
use super::connect::refusal;
use super::converge::ChildPlan;
use super::state::ClusterState;
use crate::runtime::backoff::Failure;
use crate::runtime::writer::Outcome;

/// A set that nothing uses is kept this long, so that a daily job finds it again.
const KEPT_FOR: Duration = Duration::from_hours(25);
/// An installation that nothing waits for any more goes on this long, since a call to Connect may come again.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);
/// A driver tries for this long to fetch its copy.
const FETCH_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_UNUSED: usize = 8;
const MOST_INSTALLING: usize = 4;
/// How long the claims that need a set are told of its failure, before it is tried again for any that are left.
const FAILURE_STANDS: Waits = (Duration::from_secs(3), Duration::from_secs(60));

#[derive(Clone, Debug, Default)]
pub struct Packages {
    /// The sets that this round's claims need, in the order of the line.
    needed: Vec<PackageSet>,
    /// By the pod of each claim, why it has to wait for its set.
    obstacles: BTreeMap<String, Explanation>,
    /// By a set's ID, when it was last needed.
    used_at: BTreeMap<String, Timestamp>,
    /// By a set's ID, with the UID of the pod that failed. It has none if the pod was refused.
    failures: BTreeMap<String, (Option<String>, Failure)>,
}

fn installer<'a>(state: &ClusterState<'a>, id: &str) -> Option<&'a PodView> {
    state.own_pods(Role::Packages).find(|pod| pod.revision == id)
}

/// For further installations. One that is stuck holds up no other.
fn room(state: &ClusterState) -> usize {
    let is_installing = |pod: &&PodView| {
        matches!(pod.container, ContainerState::Waiting | ContainerState::Running { ready: false })
    };
    MOST_INSTALLING.saturating_sub(state.own_pods(Role::Packages).filter(is_installing).count())
}

impl Packages {
    pub fn observe(&mut self, state: &ClusterState) {
        self.needed.clear();
        self.obstacles.clear();
        for (claim, is_admitted) in &state.observed.claims {
            // A Cluster that is stopping admits no further job, and says so.
            let may_run = *is_admitted || !state.cluster().stopping();
            let Some(application) = claim.application.as_ref().filter(|_| may_run) else { continue };
            // A driver has its own copy from its start. If it then needs none, a lost pod is not made again for it.
            let may_fetch =
                |pod: &PodView| pod.started.is_none_or(|at| elapsed(at, state.now) < FETCH_TIMEOUT);
            let is_needed =
                !claim.has_pod || state.drivers().any(|pod| pod.name == claim.pod && may_fetch(pod));
            for set in PackageSet::all_of(state.cluster(), &state.image_and_auth, application) {
                self.used_at.insert(set.id.clone(), state.now);
                if is_needed {
                    self.note_need(state, set, &claim.pod, *is_admitted);
                }
            }
        }
        for pod in state.own_pods(Role::Packages) {
            self.used_at.entry(pod.revision.clone()).or_insert(state.now);
        }
        let is_needed = |id: &String| self.needed.iter().any(|set| set.id == *id);
        self.used_at.retain(|id, _| is_needed(id) || installer(state, id).is_some());
        self.failures.retain(|id, _| is_needed(id) || installer(state, id).is_some());
    }

    fn note_need(&mut self, state: &ClusterState, set: PackageSet, pod: &str, is_admitted: bool) {
        self.note_failure(state, &set.id);
        if let Some(why) = self.obstacle(state, &set).filter(|_| !is_admitted) {
            // A failure of one of its sets says more than a wait for the other.
            if why.reason == Reason::PackagesFailed || !self.obstacles.contains_key(pod) {
                self.obstacles.insert(pod.into(), why);
            }
        }
        if self.needed.iter().all(|known| known.id != set.id) {
            self.needed.push(set);
        }
    }

    fn note_failure(&mut self, state: &ClusterState, id: &str) {
        let Some(pod) = installer(state, id) else { return };
        let Some(why) = &pod.failure else { return };
        let before = self.failures.remove(id);
        let failure = match before {
            Some((uid, failure)) if uid.as_ref() == Some(&pod.uid) => failure,
            before => {
                let why =
                    Reason::PackagesFailed.because(format!("uv cannot install its Python packages: {why}"));
                Failure::again(before.map(|(_, failure)| failure), why, state.now, FAILURE_STANDS)
            }
        };
        self.failures.insert(id.into(), (Some(pod.uid.clone()), failure));
    }

    fn standing_failure(&self, id: &str, now: Timestamp) -> Option<&Explanation> {
        self.failures.get(id).filter(|(_, failure)| failure.is_waiting(now)).map(|(_, failure)| &failure.why)
    }

    fn obstacle(&self, state: &ClusterState, set: &PackageSet) -> Option<Explanation> {
        if let Some(why) = self.standing_failure(&set.id, state.now) {
            return Some(why.clone());
        }
        let name = set.pod_name(state.cluster());
        let message = match installer(state, &set.id).map(|pod| (pod.is_ready(), &pod.container)) {
            Some((true, _)) => return None,
            None if room(state) == 0 => format!(
                "its Python packages wait for one of {MOST_INSTALLING} other installations to end: \
                 `kubectl get pods --selector {}=packages` lists them",
                names::ROLE
            ),
            Some((_, ContainerState::Stuck(why))) => {
                format!("the pod {name}, which installs its Python packages, cannot start: {why}")
            }
            _ => format!(
                "uv is installing its Python packages, once for all jobs that name them: `kubectl logs --follow {name}` shows how far it is"
            ),
        };
        Some(Reason::InstallingPackages.because(message))
    }

    /// By the pod of each claim that must not join the line yet.
    pub fn obstacles(&self) -> &BTreeMap<String, Explanation> {
        &self.obstacles
    }

    pub fn plan(&self, state: &ClusterState, children: &mut ChildPlan, now: Timestamp) {
        if self.needed.is_empty() && state.own_pods(Role::Packages).next().is_none() {
            return children.remove(pod::SERVICE);
        }
        children.converge(pod::SERVICE);
        children.actions.extend(self.plan_pods(state, now));
    }

    pub fn plan_pods(&self, state: &ClusterState, now: Timestamp) -> Vec<Action> {
        let pods: Vec<_> = state.own_pods(Role::Packages).collect();
        let surplus = self.surplus(state, &pods, now);
        let mut actions = Vec::new();
        for pod in &pods {
            if state.is_lost(pod) {
                actions.push(Action::ForceDelete { pod: (*pod).into() });
            } else if !pod.deleting && surplus.iter().any(|other| other.uid == pod.uid) {
                actions.push(Action::DeleteServer { pod: (*pod).into(), resource_version: None });
            }
        }
        if state.cluster().stopping() || state.desired.adaptation.is_none() {
            return actions;
        }
        let is_missing = |set: &&PackageSet| {
            installer(state, &set.id).is_none() && self.standing_failure(&set.id, now).is_none()
        };
        let missing = self.needed.iter().filter(is_missing).take(room(state));
        actions.extend(missing.map(|set| Action::InstallPackages(Box::new(set.clone()))));
        actions
    }

    /// The pods that are to go.
    fn surplus<'a>(&self, state: &ClusterState, pods: &[&'a PodView], now: Timestamp) -> Vec<&'a PodView> {
        let unused_for =
            |pod: &PodView| self.used_at.get(&pod.revision).map(|at| elapsed(*at, now)).unwrap_or_default();
        let (mut surplus, mut unused) = (Vec::new(), Vec::new());
        for pod in pods {
            let is_needed = self.needed.iter().any(|set| set.id == pod.revision);
            let goes = match pod.container {
                ContainerState::Ended(_) if is_needed => self.standing_failure(&pod.revision, now).is_none(),
                _ if is_needed => false,
                _ if state.cluster().stopping()
                    || state.sleep.is_asleep()
                    || pod.image_and_auth.as_ref() != Some(&state.image_and_auth) =>
                {
                    true
                }
                ContainerState::Running { ready: true } => unused_for(pod) >= KEPT_FOR,
                ContainerState::Ended(_) => self.standing_failure(&pod.revision, now).is_none(),
                _ => unused_for(pod) >= ABANDONED_AFTER,
            };
            if goes {
                surplus.push(*pod);
            } else if !is_needed && !pod.deleting {
                unused.push(*pod);
            }
        }
        unused.sort_by_key(|pod| unused_for(pod));
        surplus.extend(unused.into_iter().skip(MOST_UNUSED));
        surplus
    }

    pub fn learn(&mut self, set: &PackageSet, outcome: &Outcome, now: Timestamp) {
        let before = self.failures.get(&set.id).map(|(_, failure)| failure.clone());
        if let Some(failure) = refusal(before, &format!("packages-{}", set.id), outcome, now) {
            self.failures.insert(set.id.clone(), (None, failure));
        }
    }
}
