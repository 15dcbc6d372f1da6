//! How a sleeping Cluster gets the operator's attention, and how a driver of the user's own wakes the master.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use hyper::{HeaderMap, StatusCode};
use tidepool_common::lock;
use tidepool_wire::exchange::LONGEST_WAIT;
use tokio::time::{Instant, timeout};

use crate::Gateway;
use crate::keys::NO_KEY;

/// A driver that waits asks several times a second.
const WANTED_FOR: Duration = Duration::from_secs(3);

/// That a driver has asked for something. It lasts until the operator has heard of it, and a moment longer.
#[derive(Default)]
pub struct Wish(Mutex<Option<Asked>>);

#[derive(Clone, Copy)]
struct Asked {
    at: Instant,
    is_reported: bool,
}

impl Wish {
    pub fn make(&self) {
        *lock(&self.0) = Some(Asked { at: Instant::now(), is_reported: false });
    }

    fn stands(&self) -> bool {
        lock(&self.0).is_some_and(|asked| !asked.is_reported || asked.at.elapsed() < WANTED_FOR)
    }

    /// Whether it stands, for a report to the operator.
    pub fn report(&self) -> bool {
        let stands = self.stands();
        lock(&self.0).iter_mut().for_each(|asked| asked.is_reported = true);
        stands
    }
}

pub fn router(gateway: Arc<Gateway>) -> Router {
    Router::new().route("/", get(wake_master)).with_state(gateway)
}

/// The guard's `MasterAlarm` reads these.
async fn wake_master(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> (StatusCode, &'static str) {
    if gateway.keys.as_ref().is_some_and(|keys| !keys.may_wake(&headers)) {
        return (StatusCode::FORBIDDEN, NO_KEY);
    }
    // The operator learns of the wish no later than this gateway learns that the master is to sleep.
    gateway.wants_master.make();
    gateway.attention.notify_waiters();
    if lock(&gateway.gate).notice.is_master_awake {
        (StatusCode::OK, "it is awake")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "it is waking")
    }
}

/// Answers the operator once there is something for it to do.
pub async fn wait(State(gateway): State<Arc<Gateway>>) {
    let attention = gateway.attention.notified();
    let is_needed = lock(&gateway.gate).activity.held > 0
        || gateway.wants_master.stands()
        || gateway.metastore.wish.stands()
        || gateway.archive.as_ref().is_some_and(|archive| archive.health().is_viewed);
    if !is_needed {
        timeout(LONGEST_WAIT, attention).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wish_outlasts_an_operator_that_is_slow_to_ask() {
        let wish = Wish::default();
        assert!(!wish.report());
        wish.make();
        tokio::time::advance(10 * WANTED_FOR).await;
        assert_eq!([wish.stands(), wish.report(), wish.stands(), wish.report()], [true, true, false, false]);
    }
}
