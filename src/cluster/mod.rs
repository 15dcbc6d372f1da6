//! Keeps each Cluster's pods where its demand says they should be.
//!
//! ```text
//! admit ─▶ observe ─▶ state ─▶ request ─▶ (allocator) ─▶ plan ─▶ apply ─▶ report
//!                     └──────────── Planner: pure ─────────┘
//! ```
//!
//! Each folder is a feature, which builds its objects, plans its actions and reports its status.

pub mod access;
pub mod connect;
pub mod demand;
pub mod drivers;
pub mod gateway;
pub mod history;
pub mod labels;
pub mod master;
pub mod meter;
pub mod packages;
pub mod rollouts;
pub mod shared;
pub mod shuffle;
pub mod validation;
pub mod warehouse;
pub mod workers;

pub mod action;
mod apply;
pub mod children;
pub mod converge;
pub mod desired;
mod events;
pub mod facts;
mod hold;
pub mod metrics;
pub mod observe;
pub mod planner;
mod reconcile;
pub mod revision;
mod round;
pub mod safeguard;
pub mod state;
pub mod status;

use std::sync::Arc;

use tidepool_api::cluster::Cluster;
use tidepool_api::names;
use tokio::sync::Semaphore;

pub use self::reconcile::ClusterReconciler;
use crate::pods::OperatorConfig;
use crate::queue::Allocator;
use crate::runtime::Ports;
use crate::runtime::cache::{Cache, Managed};
use crate::runtime::child::Kind;

impl Managed for Cluster {
    const LABEL: &str = names::CLUSTER;
    const CHILDREN: &[Kind] = &[
        Kind::NetworkPolicy,
        Kind::PodDisruptionBudget,
        Kind::Service,
        Kind::ConfigMap,
        Kind::PersistentVolumeClaim,
        Kind::StatefulSet,
    ];
}

/// What the tasks of all Clusters share, for as long as this replica leads.
pub struct Context {
    pub ports: Ports,
    pub config: Arc<OperatorConfig>,
    pub cache: Arc<Cache<Cluster>>,
    pub allocator: Allocator,
    pub admissions: drivers::AdmissionQueue,
    pub metrics: metrics::Metrics,
    /// Turns for the dry runs of specs that are already admitted.
    pub dry_runs: Semaphore,
}

impl Context {
    /// Whether every watch that matters to this namespace is current.
    pub fn is_current(&self, namespace: &str) -> bool {
        self.cache.healthy(namespace) && self.allocator.healthy()
    }
}
