//! Catches whatever else keeps the master from using a worker that seems to fit.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::WorkerState;
use tidepool_common::time::elapsed;
use tidepool_scaling::autoscaler::packing::{ExecutorRequest, Room};

use crate::cluster::state::ClusterState;
use crate::cluster::workers::Worker;
use crate::spark::master::Master;

/// The master places an executor at once if it can, so this long beside an empty worker means never.
const PASSED_OVER: Duration = Duration::from_secs(10);
/// Then the application is offered one worker again, in case we were wrong.
const WRITTEN_OFF: Duration = Duration::from_secs(600);

/// By the ID of an application or a driver.
#[derive(Clone, Debug, Default)]
pub struct PassedOver(BTreeMap<String, Waited>);

#[derive(Clone, Copy, Debug, Default)]
struct Waited {
    /// An application's cores, or the drivers ahead of a driver. With more or less, it starts afresh.
    standing: u32,
    /// Since when it has waited beside an empty worker that should have suited it.
    since: Option<Timestamp>,
    written_off_at: Option<Timestamp>,
}

impl PassedOver {
    pub fn forgive(&mut self) {
        self.0.values_mut().for_each(|waited| waited.written_off_at = None);
    }

    pub fn follow(&mut self, master: &Master) {
        let live = || {
            master
                .applications
                .iter()
                .map(|application| &application.id)
                .chain(master.drivers.iter().map(|driver| &driver.id))
        };
        self.0.retain(|id, _| live().any(|live| live == id));
    }

    /// Whether more workers would not help with these `unmet` requests. Those that are `partial` leave out something
    /// that they need, so they also seem to fit beside other executors.
    pub fn check(
        &mut self,
        state: &ClusterState,
        (id, standing): (&str, u32),
        unmet: &mut [ExecutorRequest],
        partial: bool,
    ) -> bool {
        let before = self.0.remove(id).filter(|waited| waited.standing == standing);
        if unmet.is_empty() {
            return false;
        }
        let now = state.now;
        let waited =
            self.0.entry(id.into()).or_insert(before.unwrap_or(Waited { standing, ..Waited::default() }));
        let is_open = |worker: &&Worker| match worker.state {
            WorkerState::Idle | WorkerState::HoldsShuffle => true,
            doing => partial && doing == WorkerState::Busy,
        };
        let mut rooms = state.workers.iter().filter(is_open).filter_map(|worker| {
            let listed = worker.listed?;
            // What it should offer, so that a worker that fails to is noticed.
            let devices = match worker.revision.filter(|_| !worker.outdated) {
                Some(revision) => state.desired.rooms[revision].devices.clone(),
                None => listed.devices_free.clone(),
            };
            let memory_mib = listed.free_memory_mib();
            Some(Room { cores: listed.free_cores(), memory_mib, devices })
        });
        let beside = rooms.any(|room| unmet.iter().any(|request| request.fits(&room)));
        waited.since = beside.then(|| waited.since.unwrap_or(now));
        if waited.since.is_some_and(|since| elapsed(since, now) >= PASSED_OVER) {
            waited.written_off_at = Some(now);
        }
        let Some(written_off_at) = waited.written_off_at else { return false };
        unmet.iter_mut().for_each(|request| request.executors = 1);
        elapsed(written_off_at, now) < WRITTEN_OFF
    }
}
