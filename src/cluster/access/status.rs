//! The condition `Authenticated`.

use tidepool_api::reason::{Explanation, Reason};

use super::CLIENT_CONFIG;
use crate::cluster::state::ClusterState;
use crate::cluster::{gateway, master};

/// Whether the cluster's ports are closed, and what is worth knowing about that.
pub fn condition(state: &ClusterState) -> (bool, Explanation) {
    let cluster = state.cluster();
    let running =
        state.master.and_then(|master| master.image_and_auth.as_ref()).unwrap_or(&state.image_and_auth);
    let is_closed = running.keys.is_some() && !gateway::is_open(state);
    // With a secret of the user's own, only an agent needs more than the ConfigMap has.
    let stray = state
        .observed
        .clients
        .with_config_map
        .as_ref()
        .filter(|_| running.auth.is_none() || cluster.history.is_some());
    let stray = stray.map(|pod| {
        let name = CLIENT_CONFIG.name(&cluster.name);
        format!("pod {pod} mounts the ConfigMap {name}, which has no credentials: mount the Secret {name} in its place")
    });
    if is_closed {
        return (
            true,
            stray.map_or(Reason::Closed.because(""), |stray| Reason::ClientWithoutSecret.because(stray)),
        );
    }
    let risk = if running.auth.is_some() {
        "whoever can reach its pods can read its jobs' output and settings"
    } else {
        "whoever can reach its pods can run code and read its jobs' output"
    };
    if cluster.wants_keys == Some(false) {
        return (false, Reason::Disabled.because(format!("its spec turns authentication off, so {risk}")));
    }
    let when = if running.keys.is_some() {
        "as soon as its gateway has been replaced".into()
    } else if master::wanted_image_and_auth(state).keys.is_some() {
        "when no application is left".into()
    } else {
        format!("when its master is next replaced, or after `tidepool restart {}`", cluster.name)
    };
    let first = stray.map(|stray| format!(". Before that, note that {stray}")).unwrap_or_default();
    (false, Reason::Open.because(format!("it is open, so {risk}. It closes {when}{first}")))
}
