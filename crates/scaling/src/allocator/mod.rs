//! Shares the nodes between clusters, in whole workers.
//!
//! ```text
//! clusters' requests ─┐                 ┌─▶ grants
//! nodes, pods, Queues ┴─▶ Ledger ─pass──┴─▶ Queue status, metrics
//! ```
//!
//! [`Ledger`] is pure: no client, no clock, and no dependence on the order in which it was told things.
//! The operator wraps it in the watches, and in the loop that serves any burst of changes with one pass.

mod amounts;
mod catalog;
mod inventory;
mod ledger;
mod limit;
mod pass;
mod placement;
mod report;
mod request;
mod requirements;
mod tree;

pub use inventory::BoundPod;
pub use ledger::Ledger;
pub use limit::Limit;
pub use placement::{Node, Taint, cordoned_since, tolerates_cordon};
pub use report::QueueReport;
pub use request::{Bound, Charge, Fit, Grant, GroupGrant, GroupName, GroupRequest, Held, Hold, Request};
pub use requirements::{PodRequirements, requests};
pub use tree::Fault;
