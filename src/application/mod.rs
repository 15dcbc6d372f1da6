//! Runs each Application's driver once for each attempt.
//!
//! ```text
//! claim ─▶ its Cluster admits it ─▶ pod <name>-<hash>-<attempt> ─▶ outcome in the status ─▶ the pod is let go
//! ```
//!
//! A pod's name follows from the status, so a create that is repeated adds nothing. A finalizer keeps the pod until
//! its outcome is in the status, and only that status leads to the next name.

mod admission;
mod apply;
mod cleanup;
mod current;
mod gitops;
mod heartbeat;
mod metrics;
mod observe;
mod outcome;
mod plan;
mod predecessors;
mod reconcile;
mod run;
mod schedule;
mod start;
#[cfg(test)]
mod tests;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use tidepool_api::application::Application;
use tidepool_api::names;
use tokio::sync::Semaphore;

pub use self::reconcile::ApplicationReconciler;
use crate::cluster;
use crate::runtime::cache::{Cache, Managed};
use crate::runtime::child::Kind;
use crate::runtime::writer::Writer;

const ORPHAN_PERIOD: Duration = Duration::from_secs(1);

impl Managed for Application {
    const LABEL: &str = names::APPLICATION;
    const CHILDREN: &[Kind] = &[];
}

/// What the tasks of all Applications share, for as long as this replica leads.
pub struct Context {
    clusters: Arc<cluster::Context>,
    cache: Arc<Cache<Application>>,
    metrics: metrics::Metrics,
    predecessors: predecessors::Predecessors,
    /// A thousand Applications that arrive at once must not each open a connection.
    turns: Semaphore,
    /// For statuses from which nothing follows. In a burst they would cost the API server more than the drivers do.
    deferred_statuses: Semaphore,
}

impl Context {
    pub fn new(clusters: Arc<cluster::Context>, cache: Arc<Cache<Application>>) -> prometheus::Result<Self> {
        let metrics = metrics::Metrics::new(clusters.metrics.registry())?;
        Ok(Self {
            clusters,
            cache,
            metrics,
            predecessors: Default::default(),
            turns: Semaphore::new(32),
            deferred_statuses: Semaphore::new(1),
        })
    }
}

/// Lets go of the pods whose Application was deleted, and so has no task and no status to wait for.
pub async fn release_orphans(context: Arc<Context>) {
    loop {
        tokio::time::sleep(ORPHAN_PERIOD).await;
        context.predecessors.forget_old_creates(&context.cache, context.clusters.ports.clock.now());
        for (key, pod) in context.cache.orphans() {
            let kubernetes = &context.clusters.ports.kubernetes;
            let writer =
                Writer { kubernetes, cache: &*context.cache, key: &key, metadata: &Default::default() };
            if pod.driver.as_ref().is_some_and(|driver| driver.is_held)
                && let Err(error) =
                    writer.release_orphan(&pod.as_ref().into(), names::OUTCOME_FINALIZER).await
            {
                tracing::warn!(%error, pod = pod.name, "cannot release the pod of a deleted Application");
            }
        }
    }
}
