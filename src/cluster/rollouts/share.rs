//! How the workers that a group wants are shared out among its revisions.

use tidepool_scaling::autoscaler::Wanted;

use super::RevisionsInUse;
use crate::cluster::revision::{GroupId, RevisionId};
use crate::cluster::state::ClusterState;

/// Holds back new workers of one revision until the surplus of another has gone. Only a rollout may pass `max`, by one.
pub fn keep_to_max(state: &ClusterState, group: GroupId, wanted: &mut [Wanted]) {
    let revisions = || state.desired.revisions_of(group);
    if revisions().count() == 1 {
        return;
    }
    let most = state.desired.group(group).max + u32::from(state.rollout(group).is_some());
    let mut room = most.saturating_sub(revisions().map(|revision| state.filled(revision)).sum());
    for revision in revisions() {
        let Wanted { workers, headroom } = wanted[revision];
        let more = workers.saturating_sub(state.filled(revision));
        let cut = more.saturating_sub(room);
        room -= more - cut;
        wanted[revision] = Wanted { workers: workers - cut, headroom: headroom.saturating_sub(cut) };
    }
}

/// Fills in `wanted` for `group` and its earlier revisions, from what the policy wants for all of them.
pub fn share(
    state: &ClusterState,
    group: GroupId,
    total: Wanted,
    needs: &[u32],
    in_use: &RevisionsInUse,
    wanted: &mut [Wanted],
) {
    let current = group.current();
    let earlier = || state.desired.revisions_of(group).skip(1);
    let mut left = total.workers;
    let mut take = |most: u32| {
        let taken = most.min(left);
        left -= taken;
        taken
    };
    for revision in earlier().chain([current]) {
        wanted[revision].workers = take(needs[revision]);
    }
    let spare = |wanted: &[Wanted], revision: RevisionId| {
        state.registered(revision).saturating_sub(wanted[revision].workers)
    };
    for revision in earlier().filter(|revision| in_use.known.iter().any(|(needed, _)| needed == revision)) {
        wanted[revision].workers += take(spare(wanted, revision));
    }
    let active = state.active_revision(group);
    wanted[active] = Wanted { workers: wanted[active].workers + left, headroom: total.headroom.min(left) };

    let Some(rollout) = state.rollout(group).filter(|_| total.workers > 0) else { return };
    if rollout.failure.is_some() {
        // One goes on trying, where that takes nobody's room, in case what it lacked has been made since.
        // Workers of a revision that was never recorded count as the group's, and try nothing.
        let older = state
            .workers_of(current)
            .filter(|worker| worker.takes_slot() && worker.pod.has_registered())
            .count();
        wanted[current] = Wanted { workers: older as u32 + 1, headroom: 1 };
    } else if wanted[current].workers > 0 {
        let stand_ins = spare(wanted, rollout.fallback).min(wanted[current].workers);
        wanted[rollout.fallback].workers += stand_ins.saturating_sub(rollout.lacks_room.into());
        let taken: u32 = earlier().map(|revision| wanted[revision].workers).sum();
        let workers =
            wanted[current].workers.min(state.desired.group(group).max.saturating_sub(taken).max(1));
        wanted[current] = Wanted { workers, headroom: wanted[current].headroom.min(workers - 1) };
    }
}
