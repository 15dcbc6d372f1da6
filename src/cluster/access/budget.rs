//! The disruption budget, which refuses to evict exactly the pods that carry the label `protected`.
//!
//! A budget in percent needs an owner with replicas, and one that can never be met fires the standard
//! alerts on budgets. So it asks for as many pods as carry the label, and grows before another gets it.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidepool_api::names;
use tidepool_client::pods::{ContainerState, PodView};

use super::BUDGET;
use crate::cluster::action::Action;
use crate::cluster::children::{Built, Child};
use crate::cluster::desired::BuildContext;
use crate::cluster::master::MasterPhase;
use crate::cluster::state::ClusterState;
use crate::pods::{selecting, strings};
use crate::runtime::child::Manifest;

/// The pods that have the label or get it by `actions`, and are ready or may be before the next round.
pub fn protected<'a>(
    state: &ClusterState,
    master: MasterPhase,
    actions: impl Iterator<Item = &'a Action>,
) -> u32 {
    let pods = &state.observed.kubernetes.pods;
    let is_master = |pod: &PodView| state.master.is_some_and(|master| master.uid == pod.uid);
    let labelled = pods.iter().filter(|pod| {
        let may_be_ready = matches!(pod.container, ContainerState::Waiting | ContainerState::Running { .. });
        pod.protected && may_be_ready && !pod.deleting && !is_master(pod)
    });
    let joining = actions.filter(|action| match action {
        Action::SetState { pod, protected: true, .. } => {
            pods.iter().any(|other| other.uid == pod.uid && !other.protected)
        }
        other => matches!(other, Action::Create(_)),
    });
    (labelled.count() + joining.count()) as u32 + u32::from(master.runs())
}

pub(super) fn build(context: &BuildContext, _: Child) -> Built {
    Ok(Some(manifest(&context.cluster.namespace, context.owner(), context.protected)))
}

pub fn manifest(namespace: &str, owner: OwnerReference, protected: u32) -> Manifest {
    let spec = PodDisruptionBudgetSpec {
        min_available: Some(IntOrString::Int(protected.cast_signed())),
        selector: Some(selecting(strings([(names::CLUSTER, &owner.name), (names::PROTECTED, "true")]))),
        ..Default::default()
    };
    BUDGET.manifest_for(namespace, owner, PodDisruptionBudget { spec: Some(spec), ..Default::default() })
}
