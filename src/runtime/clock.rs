//! The port to the time of day. Waits use tokio's timer, which the simulation runs on virtual time.

use std::time::{Duration, Instant};

use jiff::Timestamp;

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

/// Wall time that never steps, so that a clock correction cannot run out a timeout.
pub struct SteadyClock(Timestamp, Instant);

impl Default for SteadyClock {
    fn default() -> Self {
        Self(Timestamp::now(), Instant::now())
    }
}

impl Clock for SteadyClock {
    fn now(&self) -> Timestamp {
        self.0 + self.1.elapsed()
    }
}

pub fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

pub fn after(start: Timestamp, time: Duration) -> Timestamp {
    start.checked_add(time).unwrap_or(Timestamp::MAX)
}

/// As precise as Kubernetes stores a time, so that what is read back compares equal.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
