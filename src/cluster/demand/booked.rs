//! Workers ahead of scheduled runs. They are headroom: they hold no other Application up, the allocator takes them back
//! first, and they leave no trace in the window.

use std::time::Duration;

use tidepool_common::time::elapsed;
use tidepool_scaling::autoscaler::Wanted;
use tidepool_scaling::autoscaler::packing::{ExecutorRequest, Offer, need};

use super::supply;
use crate::cluster::state::ClusterState;
use crate::cluster::{drivers, master};

/// On top of twice the usual start-up: workers that start together are slower than one.
const MARGIN: Duration = Duration::from_secs(10);

/// What is asked for `already`, and then the bookings whose workers must start by now. Nothing if there are none.
pub fn due<'a>(
    state: &ClusterState,
    startup: Option<Duration>,
    already: impl Iterator<Item = &'a ExecutorRequest>,
) -> Vec<ExecutorRequest> {
    let is_on = state.cluster().speed_ups.schedule && state.snapshot().is_some();
    let lead = startup.filter(|_| is_on).map(|startup| 2 * startup + MARGIN);
    let due = state.observed.bookings.iter().filter(|booking| Some(elapsed(state.now, booking.due)) <= lead);
    let mut all = Vec::from_iter(due.map(|booking| {
        let context = state.desired.build_context(&state.image_and_auth, master::intended(state), 0);
        ExecutorRequest { executors: booking.executors, ..drivers::executor(&context, &booking.application) }
    }));
    if !all.is_empty() {
        all.splice(..0, already.cloned());
    }
    all
}

pub fn add(state: &ClusterState, offers: &[Offer], requests: &[ExecutorRequest], wanted: &mut [Wanted]) {
    if requests.is_empty() {
        return;
    }
    let supply = state.workers.iter().filter_map(|worker| supply(state, worker, offers, true));
    for (wanted, need) in wanted.iter_mut().zip(need(offers, supply.collect(), requests).groups) {
        let more = need.saturating_sub(wanted.workers);
        *wanted = Wanted { workers: wanted.workers + more, headroom: wanted.headroom + more };
    }
}
