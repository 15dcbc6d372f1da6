//! What one round leaves for the next. None of it has to survive a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Action, Outcome, after};
use crate::api::reason::{Explanation, Reason};
use crate::api::valid::{Lockstep, ValidCluster};
use crate::autoscaler::{Demand, Step, Wanted};
use crate::resources::{Child, MasterPhase};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Memory {
    generation: i64,
    /// In the order of the spec's groups.
    pub(super) groups: Vec<GroupMemory>,
    /// By pod UID.
    pub(super) workers: BTreeMap<String, WorkerMemory>,
    /// By application ID.
    pub(super) applications: BTreeMap<String, ApplicationMemory>,
    pub(super) blind_since: Option<Timestamp>,
    /// Pod names that turned out to be someone else's.
    pub(super) taken: BTreeSet<String>,
    pub(super) digests: Option<Digests>,
    pub(super) children: BTreeMap<Child, Trouble>,
}

/// The children's digests for one generation, which would otherwise be built every second.
#[derive(Clone, Debug)]
pub(super) struct Digests {
    pub lockstep: Lockstep,
    pub master: MasterPhase,
    pub children: Vec<(Child, Option<String>)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct GroupMemory {
    pub name: String,
    pub demand: Option<Demand>,
    pub step: Step,
    pub stepped: Option<Timestamp>,
    pub need: u32,
    pub wanted: Option<Wanted>,
    /// Pods are refused, or end before they register.
    pub trouble: Option<Trouble>,
    /// Since when the allocator has had no room for it.
    pub crowded_since: Option<Timestamp>,
    /// It failed to start a worker in time, and is passed over.
    pub rest: Option<Trouble>,
    /// Names whose creation failed, which may mean only that its reply was lost.
    pub unconfirmed: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WorkerMemory {
    /// Seen before it registered, so its start-up can be timed.
    pub starting: bool,
    /// Since when it has been idle or, once fenced, empty.
    pub quiet_since: Option<Timestamp>,
    pub fenced: bool,
    pub end_noted: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ApplicationMemory {
    pub cores: u32,
    /// Since when it has had no executor.
    pub bare_since: Option<Timestamp>,
    /// Since when it has waited beside an empty worker that should have suited it.
    pub passing_over_since: Option<Timestamp>,
    pub written_off_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub finding: Explanation,
    pub since: Timestamp,
    pub retry_at: Timestamp,
    backoff: Backoff,
}

/// A wait that doubles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn next(&mut self, first: Duration, longest: Duration) -> Duration {
        self.0 = (self.0 + 1).min(20);
        first.saturating_mul(1 << (self.0 - 1)).min(longest)
    }
}

impl Trouble {
    /// One more failure after `before`. Failures that come while we already wait count as the same one.
    pub fn again(
        before: Option<Self>,
        finding: Explanation,
        now: Timestamp,
        waits: (Duration, Duration),
    ) -> Self {
        match before {
            Some(before) if now < before.retry_at => before,
            _ => {
                let (since, mut backoff) = before.map_or((now, Backoff::default()), |b| (b.since, b.backoff));
                Self { finding, since, retry_at: after(now, backoff.next(waits.0, waits.1)), backoff }
            }
        }
    }

    pub fn holds(&self, now: Timestamp) -> bool {
        now < self.retry_at
    }
}

impl GroupMemory {
    pub fn fail(&mut self, finding: Explanation, now: Timestamp) {
        self.trouble = Some(Trouble::again(self.trouble.take(), finding, now, (FIRST_RETRY, SLOWEST_RETRY)));
    }

    pub fn rests(&self, now: Timestamp) -> bool {
        self.rest.as_ref().is_some_and(|rest| rest.holds(now))
    }
}

impl Memory {
    /// An edit may be the cure, so everything that was backing off is tried again at once.
    pub(super) fn follow(&mut self, cluster: &ValidCluster) {
        if self.generation == cluster.generation && self.groups.len() == cluster.groups.len() {
            return;
        }
        self.generation = cluster.generation;
        let mut before = std::mem::take(&mut self.groups);
        for group in &cluster.groups {
            let kept =
                before.iter().position(|kept| kept.name == group.name).map(|at| before.swap_remove(at));
            let name = group.name.clone();
            self.groups.push(GroupMemory {
                name,
                trouble: None,
                crowded_since: None,
                rest: None,
                ..kept.unwrap_or_default()
            });
        }
        for application in self.applications.values_mut() {
            application.written_off_at = None;
        }
        self.digests = None;
        self.children.clear();
    }

    /// Takes note of how an action of the last plan went.
    pub fn learn(&mut self, action: &Action, outcome: &Outcome, now: Timestamp) {
        if let Action::Create { group, name, replaces: None } = action {
            let unconfirmed = &mut self.groups[*group].unconfirmed;
            match outcome {
                Outcome::Failed(_) => unconfirmed.insert(name.clone()),
                _ => unconfirmed.remove(name),
            };
        }
        match (action, outcome) {
            (Action::Create { group, .. }, Outcome::Done) => {
                let trouble = &mut self.groups[*group].trouble;
                trouble.take_if(|trouble| {
                    trouble.finding.reason == Reason::CreateRefused && !trouble.holds(now)
                });
            }
            (Action::Create { name, .. }, Outcome::NameTaken) => drop(self.taken.insert(name.clone())),
            (Action::Create { group, .. }, Outcome::Failed(error)) => {
                let group = &mut self.groups[*group];
                group.fail(Reason::CreateRefused.because(format!("group {}: {error}", group.name)), now);
            }
            (Action::Apply(child) | Action::Remove { child, .. }, _) => {
                let before = self.children.remove(child);
                let kind = child.resource().kind;
                let finding = match outcome {
                    Outcome::Done | Outcome::Outdated => return,
                    Outcome::NameTaken => Reason::NameTaken.because(format!(
                        "a {kind} that this Cluster does not own is named {}: wait for it to go, delete it, \
                         or rename the Cluster",
                        child.name("<name>")
                    )),
                    Outcome::Failed(error) => {
                        Reason::ApplyFailed.because(format!("cannot write its {kind}: {error}"))
                    }
                };
                // A namesake's objects are usually on their way out.
                let longest =
                    if finding.reason == Reason::NameTaken { 4 * FIRST_RETRY } else { SLOWEST_RETRY };
                self.children.insert(*child, Trouble::again(before, finding, now, (FIRST_RETRY, longest)));
            }
            _ => {}
        }
    }
}
