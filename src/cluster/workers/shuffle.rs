//! Whether an executor that ran on a worker may have left files there which its application still wants.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::cluster::state::ClusterState;
use crate::runtime::clock::elapsed;
use crate::spark::{Snapshot, master, worker};

/// Each live application, by ID, and since when it has had no executor.
#[derive(Clone, Debug, Default)]
pub struct Shuffles(BTreeMap<String, Option<Timestamp>>);

impl Shuffles {
    pub fn follow(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let mut before = std::mem::take(&mut self.0);
        for application in &snapshot.master.applications {
            let (id, since) =
                before.remove_entry(&application.id).unwrap_or_else(|| (application.id.clone(), None));
            self.0.insert(id, (application.cores == 0).then(|| since.unwrap_or(now)));
        }
    }

    pub fn are_on(
        &self,
        state: &ClusterState,
        snapshot: &Snapshot,
        entry: &master::Worker,
        page: Option<&worker::Page>,
    ) -> bool {
        let is_wanted = |bare_since: &Option<Timestamp>| {
            bare_since.is_none_or(|since| elapsed(since, state.now) < state.cluster().autoscaler.shuffle_hold)
        };
        let holds = |id: &String, executor: u32| {
            self.0.get(id).is_some_and(is_wanted)
                && !snapshot.drivers.get(id).is_some_and(|driver| driver.left_nothing.contains(&executor))
        };
        let by_worker =
            page.iter().flat_map(|page| &page.finished).any(|gone| holds(&gone.application, gone.id));
        by_worker
            || snapshot.applications.iter().any(|(id, page)| {
                page.removed.iter().any(|gone| gone.worker == entry.id && holds(id, gone.executor))
            })
    }
}
