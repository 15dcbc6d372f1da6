//! What any controller needs and no feature owns. Nothing here knows of Clusters.
//!
//! ```text
//! watch ─▶ cache ─▶ runner ─▶ a Reconciler ─▶ writer ─▶ Kubernetes
//!            ▲                                  │
//!            └───────────── replies ────────────┘
//! ```
//!
//! All I/O goes through the three [`Ports`], so the simulation runs this very code.

pub mod backoff;
pub mod cache;
pub mod child;
pub mod clock;
pub mod conditions;
pub mod events;
pub mod kubernetes;
pub mod lease;
pub mod preflight;
pub mod probes;
mod retry_after;
pub mod runner;
pub mod spark;
pub mod writer;

use std::sync::Arc;

#[derive(Clone)]
pub struct Ports {
    /// From the last leader's last renewal of the lease to ours.
    pub term: Arc<dyn Fn() -> std::ops::Range<jiff::Timestamp> + Send + Sync>,
    pub kubernetes: kubernetes::Kubernetes,
    pub spark: Arc<dyn spark::Spark>,
    pub clock: Arc<dyn clock::Clock>,
}

/// The namespaces to list and watch one by one. `None` is all of them, which an empty list means.
pub fn scopes(namespaces: &[String]) -> impl Iterator<Item = Option<&str>> {
    namespaces.iter().map(|namespace| Some(namespace.as_str())).chain(namespaces.is_empty().then_some(None))
}
