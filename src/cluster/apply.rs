//! Carries out a plan.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use tidepool_api::cluster::Cluster;
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_api::reason::{Cause, WorkerState};
use tidepool_client::pods::{Intent, Role};

use super::access::{BUDGET, CLIENT_CONFIG, secrets};
use super::action::{Action, Outcomes, Plan};
use super::children::Child;
use super::desired::{BuildContext, Desired};
use super::round::Round;
use super::{connect, history, labels, warehouse, workers};
use crate::pods::strings;
use crate::runtime::kubernetes::Error;
use crate::runtime::spark::Host;
use crate::runtime::writer::{Outcome, Target, Writer};
use crate::spark::poller::fence;

const AT_ONCE: usize = 16;

pub(super) async fn apply<'a>(
    round: &Round<'_>,
    desired: &Desired,
    plan: &'a Plan,
    master: Option<&dyn Host>,
) -> Outcomes<'a> {
    if plan.actions.is_empty() {
        return Vec::new();
    }
    let applier = Applier { round, desired, plan, master };
    // The budget goes before any label, or there would be a moment in which it spared a pod.
    let budget =
        plan.actions.iter().find(|action| matches!(action, Action::Apply { child, .. } if *child == BUDGET));
    let mut first = Vec::new();
    if let Some(action) = budget {
        first.push(applier.attempt(action).await);
    }
    let (mut outcomes, of_pods) =
        Box::pin(futures::future::join(applier.children(first), applier.pods())).await;
    outcomes.extend(of_pods);
    if outcomes.iter().any(|(action, outcome)| action.calls_for_a_round(outcome)) {
        round.wake.notify_one();
    }
    outcomes
}

struct Applier<'r, 'a> {
    round: &'r Round<'r>,
    desired: &'r Desired,
    plan: &'a Plan,
    master: Option<&'r dyn Host>,
}

impl<'a> Applier<'_, 'a> {
    /// One by one, so that nothing starts before what guards it.
    async fn children(&self, mut outcomes: Outcomes<'a>) -> Outcomes<'a> {
        for action in &self.plan.actions {
            let is_applied = |guard: &Child| {
                outcomes.iter().any(
                    |done| matches!(done, (Action::Apply { child, .. }, Outcome::Done) if child == guard),
                )
            };
            match action {
                Action::Apply { child, after } if *child != BUDGET && after.iter().all(is_applied) => {
                    outcomes.push(self.attempt(action).await);
                }
                Action::Remove { .. } => outcomes.push(self.attempt(action).await),
                _ => {}
            }
        }
        outcomes
    }

    /// Each group's first new pod goes alone: if that is refused, the rest would be.
    async fn pods(&self) -> Outcomes<'a> {
        let mut outcomes = Vec::new();
        let mut tried = Vec::new();
        let mut refused = Vec::new();
        let mut together = Vec::new();
        for action in &self.plan.actions {
            match action {
                Action::Apply { .. } | Action::Remove { .. } => {}
                Action::Create(worker) if refused.contains(&worker.revision) => {}
                Action::Create(worker) if !tried.contains(&worker.revision) => {
                    tried.push(worker.revision);
                    let (action, outcome) = self.attempt(action).await;
                    if matches!(outcome, Outcome::Failed(_)) {
                        refused.push(worker.revision);
                    }
                    outcomes.push((action, outcome));
                }
                _ => together.push(self.attempt(action)),
            }
        }
        outcomes.extend(futures::stream::iter(together).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
        outcomes
    }

    async fn attempt(&self, action: &'a Action) -> (&'a Action, Outcome) {
        let outcome = Box::pin(self.carry_out(action)).await.unwrap_or_else(Outcome::from);
        match &outcome {
            Outcome::Failed(error) => tracing::warn!(?action, error, "a write failed"),
            _ => tracing::debug!(?action, ?outcome),
        }
        (action, outcome)
    }

    async fn carry_out(&self, action: &Action) -> Result<Outcome, Error> {
        let writer = &self.round.writer;
        let cluster = &self.desired.cluster;
        let context =
            self.desired.build_context(&self.plan.image_and_auth, self.plan.master, self.plan.protected);
        let unbuildable = |invalid: Invalid| Error::Other(invalid.to_string());
        let create = async |built: Result<Option<Pod>, Invalid>| {
            let Some(pod) = built.map_err(unbuildable)? else { return Ok(Outcome::Outdated) };
            writer.create_pod(&pod.name_any(), &labels::put_on(pod, &context, None)).await
        };
        match action {
            _ if action.rests_on_snapshot() && !self.is_fresh() => Ok(Outcome::Outdated),
            Action::Apply { child, .. } => match child.build(&context).map_err(unbuildable)? {
                Some(manifest) => {
                    let secrets = if *child == CLIENT_CONFIG { secrets::build(&context) } else { Vec::new() };
                    writer.apply_child(child.kind, child.name(&cluster.name), manifest, &secrets).await
                }
                None => Ok(Outcome::Outdated),
            },
            Action::Remove { child, uid } => {
                writer.remove_child(child.kind, &child.name(&cluster.name), uid).await
            }
            Action::WriteSecrets => {
                writer.write_secrets(&secrets::build(&context)).await.map(|()| Outcome::Done)
            }
            Action::Create(worker) => {
                let (cluster, group) = self.desired.spec_of(worker.revision);
                let pod =
                    workers::granted_pod(&BuildContext { cluster, ..context }, group, worker, self.plan.made);
                let pod = labels::put_on(pod.map_err(unbuildable)?, &context, None);
                writer.create_pod(&worker.name, &pod).await
            }
            Action::SetState { pod, state, protected, evictable } => {
                label(writer, pod, *state, *protected, *evictable).await
            }
            Action::SetQueue { pod } => {
                writer.patch_pod(pod, json!({}), json!({names::QUEUE: cluster.queue})).await
            }
            Action::SyncLabels { pod, labels, dropped } => {
                let (labels, annotations) = labels::patch(labels, dropped);
                writer.patch_pod(pod, labels, annotations).await
            }
            Action::SetIntent { pod, intent } => mark(writer, pod, intent.as_ref()).await,
            Action::Fence { pod, host, intent } => {
                match (mark(writer, pod, Some(intent)).await?, self.master) {
                    (Outcome::Done, Some(master)) if self.is_fresh() && writer.kubernetes.leads() => {
                        let fenced = fence(master, *host).await.map(|()| Outcome::Done);
                        fenced.map_err(|error| Error::Other(format!("cannot fence: {error}")))
                    }
                    _ => Ok(Outcome::Outdated),
                }
            }
            // This may end a busy worker, so the cache's word for the spec is not enough.
            Action::Delete { cause: Cause::DrainTimeout, .. } if !writer.is_current().await? => {
                Ok(Outcome::Outdated)
            }
            Action::Delete { pod, resource_version, .. } => {
                writer.delete_pod(pod, resource_version.clone(), None).await
            }
            Action::ForceDelete { pod } => writer.delete_pod(pod, None, Some(0)).await,
            Action::CreateServer(role) => {
                let pod = match role {
                    Role::History => history::pod(&context),
                    Role::Metastore => warehouse::pod(&context),
                    _ => connect::pod(&context),
                };
                create(pod).await
            }
            Action::InstallPackages(set) => create(set.pod(&context).map(Some)).await,
            Action::Sweep(sweep) => create(sweep.pod(&context)).await,
            Action::DeleteServer { pod, resource_version } => {
                writer.delete_pod(pod, resource_version.clone(), None).await
            }
            Action::SaveProven(shapes) => writer.annotate(names::PROVEN, shapes).await,
            Action::RemoveFinalizer => writer.keep_finalizer(false).await.map(|()| Outcome::Done),
        }
    }

    fn is_fresh(&self) -> bool {
        let now = self.round.context.ports.clock.now();
        let is_fresh = self.plan.fresh_until.is_some_and(|until| now <= until);
        #[cfg(test)]
        super::safeguard::STALE_ACTIONS.with(|count| count.update(|count| count + u64::from(!is_fresh)));
        is_fresh
    }
}

pub async fn label(
    writer: &Writer<'_, Cluster>,
    pod: &Target,
    state: WorkerState,
    protected: bool,
    evictable: Option<bool>,
) -> Result<Outcome, Error> {
    let labels = json!({names::PROTECTED: protected.then_some("true")});
    let mut annotations = strings([(names::STATE, state.into())]);
    annotations.extend(evictable.map(|is| (names::SAFE_TO_EVICT.into(), is.to_string())));
    writer.patch_pod(pod, labels, json!(annotations)).await
}

async fn mark(writer: &Writer<'_, Cluster>, pod: &Target, intent: Option<&Intent>) -> Result<Outcome, Error> {
    writer.patch_pod(pod, json!({}), json!({names::INTENT: intent.map(Intent::annotation)})).await
}
