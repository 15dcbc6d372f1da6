//! Waiting longer after each failure.

use std::time::Duration;

/// The first wait, and the longest.
pub type Waits = (Duration, Duration);

/// A wait that doubles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn next(&mut self, first: Duration, longest: Duration) -> Duration {
        self.0 = (self.0 + 1).min(20);
        first.saturating_mul(1 << (self.0 - 1)).min(longest)
    }
}
