//! Which workers start.

use std::fmt::Display;

use jiff::Timestamp;
use tidepool_api::digest::digest;
use tidepool_api::reason::Cause;
use tidepool_scaling::allocator::{Grant, Limit};

use super::stop::replacements;
use super::{Starts, name};
use crate::cluster::action::{Action, NewWorker};
use crate::cluster::revision::RevisionId;
use crate::cluster::state::ClusterState;

/// Keeps a round short, so that the next snapshot is not held up.
const MOST_CREATED: usize = 256;

pub fn start(
    state: &ClusterState,
    is_quiet: bool,
    grant: &Grant,
    starts: &Starts,
    now: Timestamp,
) -> Vec<Action> {
    // A worker that finds no master waits up to 15 s to try again, and one of another version never gets in.
    let serves = |image_and_auth| image_and_auth == &state.image_and_auth || !is_quiet;
    let has_master = state.serving_master().is_some_and(|pod| pod.image_and_auth.as_ref().is_none_or(serves));
    if state.cluster().stopping() || !has_master {
        return Vec::new();
    }
    let granted = state.desired.revisions().zip(&grant.groups);
    let unfilled = granted.map(|(revision, granted)| granted.slots.saturating_sub(state.filled(revision)));
    let mut starter = Starter { state, starts, now, unfilled: unfilled.collect(), new: Vec::new() };
    starter.replace_fenced();
    if !would_escape_its_queue(state, grant) {
        starter.keep_to_max();
        starter.fill_slots();
    }
    starter.new.into_iter().map(Action::Create).collect()
}

/// A cluster that its queue refuses keeps its slots, so that nothing is stopped. A new worker in one would escape the
/// limit of the queue that granted it, unless that is the very queue that has gone.
fn would_escape_its_queue(state: &ClusterState, grant: &Grant) -> bool {
    let queue = Some(state.cluster().queue.as_str());
    match grant.limit {
        Some(Limit::QueueMissing { .. }) => {
            !state.workers.iter().any(|worker| worker.pod.queue.as_deref() == queue)
        }
        Some(Limit::QueueForbidden { .. }) => true,
        _ => false,
    }
}

struct Starter<'a> {
    state: &'a ClusterState<'a>,
    starts: &'a Starts,
    now: Timestamp,
    /// For each revision, the slots that have no pod.
    unfilled: Vec<u32>,
    new: Vec<NewWorker>,
}

impl Starter<'_> {
    /// The fence took an executor from its application, and the master will not place another until a worker arrives.
    /// So one does, slots or no slots.
    fn replace_fenced(&mut self) {
        let state = self.state;
        let desired = self.state.desired;
        for worker in state.workers.iter().filter(|worker| worker.is_finishing()) {
            let fence = worker.pod.latest_fence();
            let is_settled =
                worker.pod.intent.is_some_and(|intent| intent.replaced || intent.cause == Cause::Reclaim);
            if is_settled || replacements(state, &fence).next().is_some() {
                continue;
            }
            let own_group = worker.revision.and_then(|revision| desired.group_of(revision));
            let mut active =
                own_group.into_iter().chain(desired.groups()).map(|group| state.active_revision(group));
            let Some(revision) = active.find(|revision| self.starts.may_create(*revision, self.now)) else {
                continue;
            };
            let stem = &digest(fence.as_str().into())[..6];
            let mut names = (0..).map(|number| self.name(revision, format_args!("r{stem}{number}")));
            let name = names.find(|name| self.is_free(name)).expect("there is no end to the numbers");
            let queue = worker.pod.queue.as_deref().unwrap_or(&state.cluster().queue).into();
            self.new.push(NewWorker { revision, name, replaces: Some(fence), queue });
            self.unfilled[revision] = self.unfilled[revision].saturating_sub(1);
        }
    }

    /// The workers of one revision go before those of another come, but for the one that tries a new revision.
    fn keep_to_max(&mut self) {
        let Self { state, starts, now, .. } = *self;
        let desired = state.desired;
        let in_doubt = |revision| starts.in_doubt(revision, now).count() as u32;
        for group in desired.groups().filter(|group| desired.revisions_of(*group).nth(1).is_some()) {
            let max = desired.group(group).max;
            let current = group.current();
            let taken = state
                .sum_over_revisions(group, |state, revision| state.filled(revision) + in_doubt(revision));
            let trying = state.rollout(group).map(|_| state.filled(current) + in_doubt(current));
            let mut room = max.saturating_sub(taken);
            for revision in desired.revisions_of(group).filter(|revision| starts.may_create(*revision, now)) {
                let extra = u32::from(trying.is_some_and(|trying| (revision == current) == (trying == 0)));
                let limit = (max + extra).saturating_sub(taken).min(room + extra);
                self.unfilled[revision] = self.unfilled[revision].min(limit + in_doubt(revision));
                room = room.saturating_sub(self.unfilled[revision]);
            }
        }
    }

    /// A create whose reply was lost is repeated, not added to.
    fn fill_slots(&mut self) {
        let Self { state, starts, now, .. } = *self;
        for revision in state.desired.revisions().filter(|revision| starts.may_create(*revision, now)) {
            let unconfirmed = starts.unconfirmed(revision);
            let lowest = (0..).map(|number| self.name(revision, number));
            let names =
                unconfirmed.keys().cloned().chain(lowest.filter(|name| !unconfirmed.contains_key(name)));
            let count = MOST_CREATED.min(self.unfilled[revision] as usize);
            let names: Vec<_> = names.filter(|name| self.is_free(name)).take(count).collect();
            for name in names {
                self.new.push(NewWorker {
                    revision,
                    name,
                    replaces: None,
                    queue: state.cluster().queue.clone(),
                });
            }
        }
    }

    /// The revisions of one group share its name, and must not choose the same name for a pod.
    fn name(&self, revision: RevisionId, suffix: impl Display) -> String {
        let desired = self.state.desired;
        let (_, group) = desired.spec_of(revision);
        let mark =
            if desired.is_current(revision) { String::new() } else { format!("s{}", &group.revision[..5]) };
        name(&desired.cluster, group, format_args!("{mark}{suffix}"))
    }

    fn is_free(&self, name: &String) -> bool {
        let pods = &self.state.observed.kubernetes.pods;
        !self.starts.is_taken(name) && pods.binary_search_by(|pod| pod.name.cmp(name)).is_err()
    }
}
