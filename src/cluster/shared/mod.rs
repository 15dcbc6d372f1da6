//! Jobs with `session: Shared`. Each is a pod with only Python in it, which calls the Connect server.
//!
//! ```text
//! a shared claim ─▶ the server is admitted, with a worker ─▶ the claim joins the drivers' line ─▶ its pod
//! the pod has ended ─▶ the notice no longer names it ─▶ the gateway ends its sessions
//! ```
//!
//! The server goes first, so its clients never take the room that it needs.

mod pod;

use std::collections::BTreeSet;

use tidepool_client::pods::PodView;

pub use self::pod::{CLIENT_FILES, check, pod};
use super::state::ClusterState;

/// The pods of the jobs that may have a session, now or in a moment.
pub fn running<'a>(state: &ClusterState<'a>) -> BTreeSet<&'a str> {
    let has_ended = |pod: &PodView| pod.driver.as_ref().is_some_and(|driver| driver.end.is_some());
    let pods =
        state.drivers().filter(|pod| pod.is_shared_job() && !has_ended(pod)).map(|pod| pod.name.as_str());
    let claims = state.observed.claims.iter();
    let admitted = claims.filter(|(claim, is_admitted)| claim.is_shared() && *is_admitted && !claim.has_pod);
    pods.chain(admitted.map(|(claim, _)| claim.pod.as_str())).collect()
}
