//! Helpers that several of Tidepool's crates need, and that know nothing of Spark or Kubernetes.

pub mod backoff;
pub mod logging;
pub mod secrets;
mod table;
pub mod tail;
pub mod text;
pub mod time;
pub mod units;
pub mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::table::table;

/// Locks a mutex even if a thread has panicked with it, since that leaves our plain maps and flags usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
