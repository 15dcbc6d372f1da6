//! Tidepool runs shared Spark standalone clusters on Kubernetes.
//!
//! ```text
//! Spark master ─observe─▶ autoscaler ─request─▶ allocator ─grant─▶ plan ─apply─▶ Kubernetes
//! ```

pub mod agent;
pub mod allocator;
pub mod api;
mod application;
mod archive;
pub mod autoscaler;
pub mod cli;
mod cluster;
mod compat;
mod gateway;
pub mod http;
mod operator;
mod pods;
mod profile;
mod queue;
mod runtime;
pub mod simulate;
pub mod spark;
#[cfg(test)]
mod tests;
pub mod text;
mod usage;
pub mod yaml;

pub use compat::{controller, resources, watch};

/// A panic elsewhere leaves our plain maps and flags usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
