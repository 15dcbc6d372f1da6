//! Creates, updates and removes the children, so that they are as their features build them.

use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::valid::ImageAndAuth;
use tidepool_common::backoff::Waits;

use super::action::Action;
use super::children::Child;
use super::desired::BuildContext;
use super::master::{ClaimRecord, DEFAULT_CLAIM, MasterPhase};
use super::state::ClusterState;
use crate::pods::Adaptation;
use crate::runtime::backoff::{Failure, RETRY};
use crate::runtime::writer::Outcome;

/// A namesake's objects are usually on their way out.
const NAME_TAKEN_RETRY: Waits = (RETRY.0, Duration::from_secs(2));

/// What else of a `BuildContext` can change under one spec.
type Inputs = (Adaptation, MasterPhase, bool, Option<ClaimRecord>, u32, usize);

/// What is kept from round to round, for one generation of the spec.
#[derive(Clone, Debug, Default)]
pub struct Children {
    built_for: Option<(ImageAndAuth, Inputs)>,
    /// The children would otherwise be built every second.
    digests: Vec<(Child, Option<String>)>,
    failures: Vec<(Child, Failure)>,
}

impl Children {
    pub fn plan<'p>(
        &'p mut self,
        state: &'p ClusterState,
        context: BuildContext<'p>,
        now: Timestamp,
        actions: &'p mut Vec<Action>,
    ) -> ChildPlan<'p> {
        let rest = (
            context.adaptation,
            context.master,
            state.master_failure.is_some(),
            context.default_claim,
            context.protected,
            context.offered().count(),
        );
        if self.built_for.as_ref().is_none_or(|built| (&built.0, built.1) != (context.image_and_auth, rest)) {
            self.built_for = Some((context.image_and_auth.clone(), rest));
            self.digests.clear();
        }
        ChildPlan { kept: self, state, context, now, actions }
    }

    pub fn learn(&mut self, child: Child, outcome: &Outcome, now: Timestamp) {
        let at = self.failures.iter().position(|(failed, _)| *failed == child);
        let before = at.map(|at| self.failures.remove(at).1);
        let (why, waits) = match outcome {
            Outcome::Done | Outcome::Outdated => return,
            Outcome::NameTaken => {
                let message = format!(
                    "a {} that this Cluster does not own is named {}: wait for it to go, delete it, or rename \
                     the Cluster",
                    child.kind,
                    child.name("<name>")
                );
                (Reason::NameTaken.because(message), NAME_TAKEN_RETRY)
            }
            Outcome::Failed(error) => {
                (Reason::ApplyFailed.because(format!("cannot write its {}: {error}", child.kind)), RETRY)
            }
        };
        // It keeps its place, so that the status keeps to one failure.
        self.failures
            .insert(at.unwrap_or(self.failures.len()), (child, Failure::again(before, why, now, waits)));
    }

    /// The first failure that keeps the cluster from being ready. It can do without the default claim.
    pub fn failure(&self) -> Option<Explanation> {
        let (_, failure) = self.failures.iter().find(|(child, _)| *child != DEFAULT_CLAIM)?;
        Some(failure.why.clone())
    }

    pub fn failure_of(&self, child: Child) -> Option<&Explanation> {
        let (_, failure) = self.failures.iter().find(|(failed, _)| *failed == child)?;
        Some(&failure.why)
    }
}

/// The children's part of one plan.
pub struct ChildPlan<'p> {
    kept: &'p mut Children,
    state: &'p ClusterState<'p>,
    pub context: BuildContext<'p>,
    now: Timestamp,
    pub actions: &'p mut Vec<Action>,
}

impl ChildPlan<'_> {
    /// Creates, updates or removes the child, and says whether it is already as it should be.
    pub fn converge(&mut self, child: Child) -> bool {
        self.converge_after(child, &[])
    }

    /// The same, but nothing is written until those `guards` exist that should.
    pub fn converge_after(&mut self, child: Child, guards: &[Child]) -> bool {
        let found = self.state.child(child);
        let action = match (self.digest(child), found) {
            (_, Some(view)) if view.deleting => None,
            (Some(digest), view) if view.is_none_or(|view| view.applied.as_ref() != Some(digest)) => {
                Some(Action::Apply { child, after: self.missing(guards) })
            }
            (None, Some(view)) => Some(Action::Remove { child, uid: view.uid.clone() }),
            _ => None,
        };
        self.schedule(child, action)
    }

    /// For a child that is never removed.
    pub fn converge_if_wanted(&mut self, child: Child) {
        if self.digest(child).is_some() {
            self.converge(child);
        }
    }

    /// Removes a child whose builder does not know that it is no longer wanted.
    pub fn remove(&mut self, child: Child) {
        let found = self.state.child(child).filter(|view| !view.deleting);
        self.schedule(child, found.map(|view| Action::Remove { child, uid: view.uid.clone() }));
    }

    /// Plans the `action` unless it is backing off, and says whether there is none.
    fn schedule(&mut self, child: Child, action: Option<Action>) -> bool {
        let failures = &mut self.kept.failures;
        let Some(action) = action else {
            failures.retain(|(failed, _)| *failed != child);
            return true;
        };
        let is_waiting = |child: &Child| {
            failures.iter().any(|(failed, failure)| failed == child && failure.is_waiting(self.now))
        };
        if !is_waiting(&child)
            && !matches!(&action, Action::Apply { after, .. } if after.iter().any(is_waiting))
        {
            self.actions.push(action);
        }
        false
    }

    /// Those of `children` that the cluster should have, and does not.
    pub fn missing(&mut self, children: &[Child]) -> Vec<Child> {
        let is_missing = |child: &Child| self.state.child(*child).is_none() && self.digest(*child).is_some();
        children.iter().copied().filter(is_missing).collect()
    }

    fn digest(&mut self, child: Child) -> Option<&String> {
        let digests = &mut self.kept.digests;
        let at = digests.iter().position(|(built, _)| *built == child).unwrap_or_else(|| {
            digests.push((child, child.build(&self.context).ok().flatten().map(|manifest| manifest.digest)));
            digests.len() - 1
        });
        digests[at].1.as_ref()
    }
}
