//! Whether a new spec is acted on: it must be valid, and the API server must accept its pods in a dry run.

mod claim;
mod dry_run;
mod refusal;
mod warning;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_api::reason::Reason;
use tidepool_api::status::ConditionType;
use tidepool_client::pods::{Fault, FaultKind};
use tidepool_common::backoff::{Backoff, Waits};

pub use self::refusal::Refusal;
pub use self::warning::warning;
use super::desired::Desired;
use super::master::{self, STATEFUL_SET};
use super::round::Round;
use super::state::ClusterState;
use super::warehouse;
use super::workers::Worker;
use crate::runtime::clock::after;
use crate::runtime::runner::Next;

/// A refused spec is tried again, in case it was the namespace or the API server that changed.
const RETRY: Waits = (Duration::from_millis(500), Duration::from_secs(60));
/// An admitted one is, while its pods fare otherwise than the last dry run said.
const DRY_RUN_RETRY: Waits = (Duration::from_secs(2), Duration::from_secs(30));

#[derive(Default)]
pub struct Validation {
    admitted: Option<Arc<Desired>>,
    /// These are part of what was admitted, though no generation counts them.
    restarted_at: Option<String>,
    rotated_at: Option<String>,
    backoff: Backoff,
    /// When the admitted spec gets another dry run.
    due: Option<Timestamp>,
}

impl Validation {
    pub(super) async fn admit(&mut self, round: &Round<'_>) -> Result<Arc<Desired>, Refusal> {
        let metadata = round.writer.metadata;
        let previous = round.previous;
        let is_deleted = metadata.deletion_timestamp.is_some();
        let annotation = |key| metadata.annotations.as_ref()?.get(key);
        let is_current = |desired: &Arc<Desired>| {
            Some(desired.cluster.generation) == metadata.generation
                && desired.cluster.deleted_at.is_some() == is_deleted
                && self.restarted_at.as_ref() == annotation(names::RESTARTED_AT)
                && self.rotated_at.as_ref() == annotation(names::ROTATED_AT)
        };
        if let Some(mut desired) = self.admitted.clone().filter(is_current) {
            if let Ok(object) = &round.object.0
                && desired.annotation.as_ref() != annotation(names::PROVEN)
            {
                Arc::make_mut(&mut desired).remember(object);
                self.admitted = Some(desired.clone());
            }
            return Ok(self.refresh(round, desired).await);
        }
        let is_new = Some(previous.observed_generation) != metadata.generation;
        if is_new {
            self.backoff = Backoff::default();
        }
        let object = round.object.0.as_ref().map_err(|unparsed| Invalid::new("spec", &unparsed.error))?;
        let mut desired = Desired::new(object, round.context.config.clone())?;
        // What an earlier leader admitted stays so.
        let was_refused =
            previous.gives(ConditionType::Observed, &[Reason::InvalidSpec, Reason::ApplyFailed]);
        if (is_new || was_refused) && !is_deleted {
            let adapted = Box::pin(examine(round, &desired)).await?;
            desired = Desired { master_refusal: None, ..adapted };
            self.settle();
        }
        desired.remember(object);
        self.restarted_at = annotation(names::RESTARTED_AT).cloned();
        self.rotated_at = annotation(names::ROTATED_AT).cloned();
        let desired = self.admitted.insert(Arc::new(desired)).clone();
        Ok(self.refresh(round, desired).await)
    }

    /// Runs the dry run of an admitted spec, if one is due. No verdict takes the admission back.
    async fn refresh(&mut self, round: &Round<'_>, desired: Arc<Desired>) -> Arc<Desired> {
        let Round { context, .. } = round;
        let is_due = self.due.map_or(desired.adaptation.is_none(), |due| due <= context.ports.clock.now());
        if !is_due || desired.cluster.deleted_at.is_some() {
            return desired;
        }
        // A round that waited for its turn would hold up a new leader's first grants to a whole fleet.
        let Ok(_turn) = context.dry_runs.try_acquire() else { return desired };
        let adapted = Box::pin(examine(round, &desired)).await;
        let mut adapted = adapted.unwrap_or_else(|refusal| {
            let (adaptation, master_refusal) = match refusal {
                Refusal::Invalid(Invalid { field, problem }) => (
                    Some(desired.adaptation.unwrap_or_default()),
                    field.starts_with("spec.master").then(|| Fault::new(None, problem)),
                ),
                Refusal::Undecided(message) => {
                    (desired.adaptation, Some(Fault { kind: FaultKind::NoVerdict, message }))
                }
            };
            Desired { adaptation, master_refusal, ..Desired::clone(&desired) }
        });
        if self.due.take().is_none() {
            adapted.master_refusal = None;
        }
        self.admitted.insert(Arc::new(adapted)).clone()
    }

    /// Looks for signs that the namespace's rules have changed since the dry run.
    pub fn watch(&mut self, state: &ClusterState, is_failing_to_start: bool) {
        let is_resized = |worker: &Worker| {
            let current = worker.revision.filter(|revision| state.desired.is_current(*revision));
            let shape = current.map(|revision| &state.desired.shapes[revision]);
            worker.is_starting() && shape.is_some_and(|shape| shape.other(&worker.pod.requests).is_some())
        };
        let lacks_master = state.master.is_none() && state.child(STATEFUL_SET).is_some();
        let has_changed = lacks_master
            || is_failing_to_start
            || state.workers.iter().any(is_resized)
            || master::claim::is_unsettled(state);
        if state.desired.adaptation.is_none() || (has_changed && !state.cluster().stopping()) {
            let wait = || after(state.now, self.backoff.next(DRY_RUN_RETRY.0, DRY_RUN_RETRY.1));
            self.due.get_or_insert_with(wait);
        } else {
            self.settle();
            if let Some(desired) = self.admitted.as_mut().filter(|desired| desired.master_refusal.is_some()) {
                Arc::make_mut(desired).master_refusal = None;
            }
        }
    }

    /// No further dry run is due.
    fn settle(&mut self) {
        self.backoff = Backoff::default();
        self.due = None;
    }

    pub fn retry(&mut self) -> Next {
        Next::Within(self.backoff.next(RETRY.0, RETRY.1))
    }
}

/// The dry runs of a spec's pods and of the default claim. They run together, so the claim's adds no time.
async fn examine(round: &Round<'_>, desired: &Desired) -> Result<Desired, Refusal> {
    let kubernetes = &round.context.ports.kubernetes;
    let (adapted, offer) =
        futures::future::join(dry_run::adapt(kubernetes, desired), claim::ask(round, desired)).await;
    let adapted = adapted?;
    let claim_offer = claim::confirm(kubernetes, &adapted, offer).await;
    let has_unshared_claim = warehouse::has_unshared_claim(kubernetes, &adapted.cluster).await;
    Ok(Desired { claim_offer, has_unshared_claim, ..adapted })
}
