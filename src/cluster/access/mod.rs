//! Who may reach a cluster or evict its pods, and what its drivers are told.

pub mod budget;
pub mod client;
pub mod network;
pub mod secrets;
mod status;

use tidepool_api::names::{
    BUDGET_SUFFIX, CLIENT_SUFFIX, DRIVERS_SUFFIX, GATEWAY_SUFFIX, MASTER_SUFFIX, WORKERS_SUFFIX,
};

pub use self::network::host_network_warning;
pub use self::status::condition;
use super::children::Child;
use super::converge::ChildPlan;
use super::state::ClusterState;
use crate::runtime::child::Kind;

pub const MASTER_POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: MASTER_SUFFIX, build: network::master };
pub const WORKER_POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: WORKERS_SUFFIX, build: network::workers };
pub const DRIVER_POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: DRIVERS_SUFFIX, build: network::drivers };
pub const GATEWAY_POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: GATEWAY_SUFFIX, build: network::gateway };
pub const BUDGET: Child =
    Child { kind: Kind::PodDisruptionBudget, suffix: BUDGET_SUFFIX, build: budget::build };
pub const CLIENT_CONFIG: Child =
    Child { kind: Kind::ConfigMap, suffix: CLIENT_SUFFIX, build: client::config_map };

pub fn plan(state: &ClusterState, children: &mut ChildPlan) {
    for child in [MASTER_POLICY, WORKER_POLICY, DRIVER_POLICY, BUDGET] {
        children.converge(child);
    }
    if !(is_changing_secrets(state) && has_client_config(state)) {
        children.converge(CLIENT_CONFIG);
    }
}

/// Whether the ConfigMap is there with all that our pods mount, and its Secrets have been written. That of an earlier
/// release has neither.
pub fn has_client_config(state: &ClusterState) -> bool {
    state.child(CLIENT_CONFIG).is_some_and(|config_map| config_map.has_secrets && !config_map.deleting)
}

/// The master is about to be replaced for new secrets. Until it goes, clients need the ones that it has.
fn is_changing_secrets(state: &ClusterState) -> bool {
    let running = state.master.filter(|pod| !pod.deleting).and_then(|pod| pod.image_and_auth.as_ref());
    running.is_some_and(|running| !running.has_same_secrets(&state.image_and_auth))
}
