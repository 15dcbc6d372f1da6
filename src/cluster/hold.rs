//! The round for a Cluster whose spec is not acted on. It says why, and keeps the pods as they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidepool_api::queue::DEFAULT_QUEUE;
use tidepool_api::reason::{Reason, WorkerState};
use tidepool_client::pods::{PodView, Role};
use tidepool_scaling::allocator::{Charge, GroupName, GroupRequest, Held, Hold, PodRequirements, Request};

use super::access::{BUDGET, budget};
use super::action::Outcomes;
use super::drivers::Answer;
use super::round::Round;
use super::validation::Refusal;
use super::{apply, desired, workers};
use crate::runtime::cache::Dependents;
use crate::runtime::kubernetes::Error;
use crate::runtime::writer::Target;

pub(super) async fn hold(round: &Round<'_>, refusal: &Refusal) -> Result<(), Error> {
    let Round { context, writer, wake, previous, .. } = round;
    let uid = writer.metadata.uid.as_deref().unwrap_or_default();
    let cached = context.cache.dependents(writer.key);
    let queue = round.spec().map(|spec| spec.queue.as_str());
    let (request, charges) = standing_request(uid, queue, &cached.pods);
    context.allocator.allocate(writer.key, request, charges, wake).await;

    let why = Reason::InvalidSpec.because(refusal.to_string()).of_cluster(&writer.key.name);
    context.admissions.claims(writer.key, wake);
    context.admissions.answer(writer.key, None, |_| Some(Answer::Wait(why.clone())));
    if writer.metadata.deletion_timestamp.is_some() {
        return writer.keep_finalizer(false).await;
    }

    let status = refusal.status(writer.metadata.generation.unwrap_or_default(), previous, round.now());
    context.metrics.record_invalid(writer.key, &status);
    round.write_status(&status, &Outcomes::new()).await?;
    protect_pods(round, uid, &cached).await
}

/// Puts every pod that may have work under the disruption budget.
async fn protect_pods(round: &Round<'_>, uid: &str, cached: &Dependents) -> Result<(), Error> {
    let writer = &round.writer;
    // Any pod may become ready before this Cluster has another round.
    let may_be_ready = |pod: &PodView| !pod.deleting && (pod.driver.is_none() || pod.is_live_driver());
    let is_covered = |pod: &PodView| {
        pod.protected
            || !matches!(pod.role, Some(Role::Gateway | Role::History | Role::Metastore | Role::Packages))
    };
    let covered = cached.pods.iter().filter(|pod| may_be_ready(pod) && is_covered(pod)).count() as u32;
    let name = BUDGET.name(&writer.key.name);
    let budget = budget::manifest(&writer.key.namespace, desired::owner(&writer.key.name, uid), covered);
    let found = cached.children.get(BUDGET.kind, &name);
    if found.is_some_and(|found| found.applied.as_ref() != Some(&budget.digest)) {
        writer.apply_child(BUDGET.kind, name, budget, &[]).await?;
    }
    for pod in exposed(uid, &cached.pods) {
        apply::label(writer, &pod, WorkerState::Unknown, true, Some(false)).await?;
    }
    Ok(())
}

/// It asks for exactly what it has, going by its pods alone: a new leader never saw the last good spec.
/// The `written` queue is only for workers that do not say which granted them.
fn standing_request(
    cluster_uid: &str,
    written: Option<&str>,
    pods: &[Arc<PodView>],
) -> (Request, Vec<Charge>) {
    let ours = || {
        pods.iter()
            .map(Arc::as_ref)
            .filter(|pod| (pod.is_worker_of(cluster_uid) && !pod.deleting) || pod.is_live_driver())
    };
    let mut groups = BTreeMap::new();
    for pod in ours() {
        let name = pod.group.clone().map_or(GroupName::Ungrouped, GroupName::Workers);
        let group = groups.entry(name.clone()).or_insert_with(|| {
            let shape = Arc::new(PodRequirements::requesting(pod.requests.iter().cloned().collect()));
            GroupRequest { name, shape, wanted: 0, headroom: 0, workers: Vec::new() }
        });
        let requests = group.shape.other(&pod.requests);
        group.workers.push(Held {
            pod: pod.name.clone(),
            node: pod.node.clone(),
            hold: Hold::Busy,
            requests,
        });
        group.wanted += 1;
    }
    let queue = ours().find_map(|pod| pod.queue.as_deref()).or(written).unwrap_or(DEFAULT_QUEUE);
    (Request { queue: queue.into(), groups: groups.into_values().collect() }, workers::charges(ours()))
}

/// The pods to put under the disruption budget. Nobody reads the master now, so an idle worker could be
/// given work unseen, and then evicted.
fn exposed(cluster_uid: &str, pods: &[Arc<PodView>]) -> Vec<Target> {
    let ours = pods.iter().filter(|pod| pod.is_worker_of(cluster_uid));
    ours.filter(|pod| pod.is_running() && !pod.protected && !pod.deleting)
        .map(|pod| pod.as_ref().into())
        .collect()
}
