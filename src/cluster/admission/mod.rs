//! Whether a new spec is acted on, and what is still done for a cluster whose spec is not.

mod dry_run;
mod hold;

use std::sync::Arc;
use std::time::Duration;

pub use self::hold::{Refusal, exposed, standing_request};
use super::desired::Desired;
use super::reconcile::Round;
use crate::api::quantity;
use crate::api::reason::Reason;
use crate::api::status::ConditionType;
use crate::api::valid::Invalid;
use crate::runtime::backoff::{Backoff, Waits};
use crate::runtime::runner::Next;

/// A refused spec is tried again, in case it was the namespace or the API server that changed.
const RETRY: Waits = (Duration::from_millis(500), Duration::from_secs(60));

#[derive(Default)]
pub struct Admission {
    admitted: Option<Arc<Desired>>,
    backoff: Backoff,
}

impl Admission {
    pub(super) async fn admit(&mut self, round: &Round<'_>) -> Result<Arc<Desired>, Refusal> {
        let (metadata, previous) = (round.owner.metadata, round.previous);
        let is_deleted = metadata.deletion_timestamp.is_some();
        let is_current = |desired: &Arc<Desired>| {
            Some(desired.cluster.generation) == metadata.generation
                && desired.cluster.deleted_at.is_some() == is_deleted
        };
        if let Some(desired) = self.admitted.clone().filter(is_current) {
            return Ok(desired);
        }
        let is_new = Some(previous.observed_generation) != metadata.generation;
        if is_new {
            self.backoff = Backoff::default();
        }
        let object = round.object.0.as_ref().map_err(|unparsed| Invalid::new("spec", &unparsed.error))?;
        let desired = Desired::new(object, round.context.config.clone())?;
        // What an earlier leader admitted stays so.
        let was_refused =
            previous.gives(ConditionType::Observed, &[Reason::InvalidSpec, Reason::ApplyFailed]);
        if (is_new || was_refused) && !is_deleted {
            Box::pin(dry_run::pods(&round.context.ports.kubernetes, &desired)).await?;
        }
        Ok(self.admitted.insert(Arc::new(desired)).clone())
    }

    pub fn retry(&mut self) -> Next {
        Next::Within(self.backoff.next(RETRY.0, RETRY.1))
    }
}

/// What is allowed, but is almost surely a mistake.
pub fn warning(desired: &Desired) -> Option<String> {
    let cluster = &desired.cluster;
    let master = ("spec.master".to_owned(), &cluster.master.template, cluster.master.memory_mib / 5 * 3);
    let groups =
        cluster.groups.iter().enumerate().filter(|(_, group)| group.template.spark_memory().is_some());
    let groups =
        groups.map(|(at, group)| (format!("spec.workerGroups[{at}]"), &group.template, group.memory_mib));
    [master].into_iter().chain(groups).find_map(|(field, template, mib)| {
        let (written, bytes) = template.spark_memory().filter(|(_, bytes)| *bytes < i64::from(mib) << 20)?;
        let hint = written.strip_suffix('m').map(|number| format!(" (for Spark's {written} write {number}Mi)"));
        Some(format!(
            "{field}.podTemplate gives the spark container {written} of memory{}, but Spark may use {}: it can be \
             evicted or killed, so remove the setting or raise it",
            hint.filter(|_| bytes < 1 << 20).unwrap_or_default(),
            quantity::format("memory", i64::from(mib) << 20),
        ))
    })
}
