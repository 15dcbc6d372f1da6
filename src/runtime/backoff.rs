//! Failures that repeat, and when to try again.

use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::Explanation;
use tidepool_common::backoff::{Backoff, Waits};

use super::clock::after;

/// For a write that was refused.
pub const RETRY: Waits = (Duration::from_millis(500), Duration::from_secs(30));

/// Something that keeps failing, and when to try it again.
#[derive(Clone, Debug)]
pub struct Failure {
    pub why: Explanation,
    pub since: Timestamp,
    pub retry_at: Timestamp,
    backoff: Backoff,
}

impl Failure {
    /// One more failure after `before`. Failures that come while we already wait count as the same one.
    pub fn again(before: Option<Self>, why: Explanation, now: Timestamp, waits: Waits) -> Self {
        match before {
            Some(before) if before.is_waiting(now) => before,
            _ => {
                let (since, mut backoff) = before.map_or((now, Backoff::default()), |b| (b.since, b.backoff));
                Self { why, since, retry_at: after(now, backoff.next(waits.0, waits.1)), backoff }
            }
        }
    }

    pub fn is_waiting(&self, now: Timestamp) -> bool {
        now < self.retry_at
    }
}
