//! Tidepool runs shared Spark standalone clusters on Kubernetes.
//!
//! ```text
//! Spark master ─observe─▶ autoscaler ─request─▶ allocator ─grant─▶ plan ─apply─▶ Kubernetes
//! ```

pub mod agent;
pub mod allocator;
pub mod api;
pub mod autoscaler;
pub mod cli;
mod compat;
pub mod controller;
pub mod http;
pub mod resources;
pub mod simulate;
pub mod spark;
pub mod text;
pub mod watch;
pub mod yaml;

/// A panic elsewhere leaves our plain maps and flags usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
