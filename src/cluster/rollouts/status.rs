//! What an update waits for.

use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::text::printable;

use super::RevisionsInUse;
use crate::cluster::revision::RevisionId;
use crate::cluster::state::ClusterState;

pub fn failing(state: &ClusterState) -> Option<Explanation> {
    let master = state
        .master_failure
        .as_ref()
        .map(|why| ("the master".to_owned(), why, "`tidepool restart` tries it again"));
    let group = || {
        let (rollout, why) =
            state.rollouts.iter().find_map(|rollout| Some((rollout, rollout.failure.as_ref()?)))?;
        let name = &state.desired.group(rollout.group).name;
        Some((format!("group {name}"), why, "one worker goes on trying it"))
    };
    let (what, why, again) = master.or_else(group)?;
    Some(Reason::UpdateFailing.because(format!(
        "{what} keeps the last shape that worked, since the new one does not start: correct the spec, or make what \
         it lacks ({again}). {why}"
    )))
}

pub fn waiting(state: &ClusterState, in_use: &RevisionsInUse) -> Option<Explanation> {
    let name = |revision: RevisionId| &state.desired.spec_of(revision).1.name;
    let message = match (
        in_use.known.first(),
        state.rollouts.iter().find(|rollout| state.filled(rollout.fallback) > 0),
    ) {
        (Some((revision, id)), _) => format!(
            "group {} keeps an earlier shape until {} has ended, since nothing else that has run fits it",
            name(*revision),
            printable(id, 128)
        ),
        (None, Some(rollout)) if state.filled(rollout.group.current()) > 0 => {
            format!(
                "group {} keeps its outdated workers until a new one has registered",
                name(rollout.group.current())
            )
        }
        _ => return None,
    };
    Some(Reason::Updating.because(message))
}
