//! Tidepool runs shared Spark standalone clusters on Kubernetes.
//!
//! ```text
//! Spark master ─observe─▶ autoscaler ─request─▶ allocator ─grant─▶ plan ─apply─▶ Kubernetes
//! ```

mod application;
mod cluster;
mod operator;
mod pods;
pub mod queue;
mod root_key;
mod runtime;
mod spark;
#[cfg(test)]
mod tests;

pub use self::operator::args::{Args, run};
