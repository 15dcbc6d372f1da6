//! Every pod's queue and `podLabels`. They are no part of a revision, so running pods are patched and never replaced.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_api::application::ValidApplication;
use tidepool_api::labels::{self, Labels};
use tidepool_api::names;
use tidepool_client::pods::PodView;

use super::action::Action;
use super::desired::BuildContext;
use super::gateway;
use super::state::ClusterState;

/// Patches for each round, so that an edit of a large cluster delays no worker.
const AT_ONCE: usize = 32;

/// `queue` is the one that granted the pod, if any did.
fn wanted(context: &BuildContext, queue: Option<&str>, application: Option<&ValidApplication>) -> Labels {
    let mut labels = context.cluster.pod_labels.clone();
    labels.extend(application.iter().flat_map(|application| application.pod_labels.clone()));
    let queue = queue.unwrap_or(&context.cluster.queue);
    let start = queue[..queue.floor_char_boundary(63)].trim_end_matches(['-', '.']);
    if labels::is_value(start) {
        labels.insert(names::QUEUE.into(), start.into());
    }
    labels
}

fn keys(labels: &Labels) -> String {
    Vec::from_iter(labels.keys().map(String::as_str)).join(",")
}

/// For a pod that is about to be made.
pub fn put_on(mut pod: Pod, context: &BuildContext, application: Option<&ValidApplication>) -> Pod {
    let labels = wanted(context, pod.annotations().get(names::QUEUE).map(String::as_str), application);
    pod.annotations_mut().insert(names::PASSED.into(), keys(&labels));
    pod.labels_mut().extend(labels);
    pod
}

/// The labels and the annotations of a merge patch.
pub fn patch(labels: &Labels, dropped: &[String]) -> (Value, Value) {
    let mut patch = json!(labels);
    dropped.iter().for_each(|key| patch[key] = Value::Null);
    (patch, json!({names::PASSED: keys(labels)}))
}

/// A pod that has `other` actions waits, since a delete may name its version.
pub fn plan(state: &ClusterState, context: &BuildContext, other: &[Action]) -> Vec<Action> {
    let cluster = state.cluster();
    let observed = state.observed;
    let usual = wanted(context, None, None);
    let action = |(pod, application): (&PodView, Option<_>)| {
        let queue = pod.queue.as_deref().filter(|queue| *queue != context.cluster.queue);
        let own = (queue.is_some() || application.is_some()).then(|| wanted(context, queue, application));
        let labels = own.as_ref().unwrap_or(&usual);
        let is_met = pod.passed.iter().map(|(key, value)| (key, value)).eq(labels);
        let is_free = || other.iter().all(|action| action.pod().is_none_or(|target| target.uid != pod.uid));
        (!is_met && !pod.deleting && is_free()).then(|| {
            let dropped =
                pod.passed.iter().map(|(key, _)| key.clone()).filter(|key| !labels.contains_key(key));
            Action::SyncLabels { pod: pod.into(), dropped: dropped.collect(), labels: labels.clone() }
        })
    };
    let owned = observed.kubernetes.pods.iter().filter(|pod| pod.owner.as_ref() == Some(&cluster.uid));
    let sets = state.master.into_iter().chain(gateway::STATEFUL_SET.pod(cluster, &observed.kubernetes));
    let drivers = state.drivers().filter(|pod| pod.owner.as_ref() != Some(&cluster.uid)).filter_map(|pod| {
        let (claim, _) = observed.claims.iter().find(|(claim, _)| claim.pod == pod.name)?;
        Some((pod, Some(claim.application.as_deref()?)))
    });
    let all = sets.chain(owned.map(AsRef::as_ref)).map(|pod| (pod, None)).chain(drivers);
    all.filter_map(action).take(AT_ONCE).collect()
}
