//! Who may reach a cluster or evict its pods, and what its drivers are told.

mod client;
mod network;

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::children::{Built, Child, ChildPlan};
use super::desired::Builder;
use crate::api::names;
use crate::pods::{selecting, strings};
use crate::runtime::child::Kind;

pub const MASTER_POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: "master", build: network::master };
pub const WORKER_POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: "workers", build: network::workers };
pub const DRIVER_POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: "drivers", build: network::drivers };
pub const BUDGET: Child = Child { kind: Kind::PodDisruptionBudget, suffix: "protected", build: budget };
pub const CLIENT_CONFIG: Child = Child { kind: Kind::ConfigMap, suffix: "client", build: client::config_map };

pub fn plan(children: &mut ChildPlan) {
    for child in [MASTER_POLICY, WORKER_POLICY, DRIVER_POLICY, BUDGET, CLIENT_CONFIG] {
        children.converge(child);
    }
}

/// A `minAvailable` that is never met refuses to evict exactly the pods that carry the label.
fn budget(builder: &Builder, child: Child) -> Built {
    let spec = PodDisruptionBudgetSpec {
        min_available: Some(IntOrString::Int(1_000_000)),
        selector: Some(selecting(strings([
            (names::CLUSTER, &builder.cluster.name),
            (names::PROTECTED, "true"),
        ]))),
        ..Default::default()
    };
    child.is(builder, PodDisruptionBudget { spec: Some(spec), ..Default::default() })
}
