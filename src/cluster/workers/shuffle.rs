//! Whether a worker with no executor holds files that a live application still wants.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidepool_common::time::elapsed;
use tidepool_wire::agent::Blocks;

use crate::cluster::facts::Facts;
use crate::spark::master::{self, WorkerStatus};
use crate::spark::{Snapshot, worker};

/// Each live application, by ID.
#[derive(Clone, Debug, Default)]
pub struct Shuffles(BTreeMap<String, Rest>);

#[derive(Clone, Copy, Debug, Default)]
struct Rest {
    /// Since when it has had no executor.
    bare_since: Option<Timestamp>,
    /// How many jobs it has run, and since when it has run none.
    idle_since: Option<(u64, Timestamp)>,
}

impl Shuffles {
    pub fn follow(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let mut before = std::mem::take(&mut self.0);
        for application in &snapshot.master.applications {
            let (id, rest) = before
                .remove_entry(&application.id)
                .unwrap_or_else(|| (application.id.clone(), Rest::default()));
            let jobs = snapshot.work.get(&id).and_then(|work| work.jobs);
            let idle_since =
                jobs.map(|jobs| rest.idle_since.filter(|(then, _)| *then == jobs).unwrap_or((jobs, now)));
            let bare_since = (application.cores == 0).then(|| rest.bare_since.unwrap_or(now));
            self.0.insert(id, Rest { bare_since, idle_since });
        }
    }

    /// Nothing on the disk says whose a file is, so any application that had an executor there may be the one.
    pub fn are_on(
        &self,
        facts: &Facts,
        snapshot: &Snapshot,
        entry: &master::Worker,
        page: Option<&worker::Page>,
    ) -> bool {
        let is_over = |since| elapsed(since, facts.now) >= facts.cluster().autoscaler.shuffle_hold;
        let holds = |id: &String, executor: u32| {
            let Some(rest) = self.0.get(id) else { return false };
            let is_forgotten =
                |host| snapshot.work.get(id).is_some_and(|work| work.forgotten.contains(&(executor, host)));
            let has_moved =
                |host| snapshot.work.get(id).is_some_and(|work| work.moved.contains(&(executor, host)));
            // Spark does not tell the executors that remain of a move, so they would still fetch from this worker.
            let is_wanted =
                rest.bare_since.is_none_or(|since| !is_over(since) && !entry.host.is_some_and(has_moved));
            match entry.host.and_then(|host| snapshot.disks.get(&host)) {
                _ if entry.state == WorkerStatus::Decommissioned && entry.host.is_some_and(is_forgotten) => {
                    false
                }
                // A local checkpoint looks like any cached block, and cannot be computed again.
                Some(Blocks { cached: true, .. }) => true,
                Some(Blocks { shuffle, .. }) => {
                    *shuffle && is_wanted && !rest.idle_since.is_some_and(|(_, since)| is_over(since))
                }
                None => {
                    is_wanted
                        && !snapshot.work.get(id).is_some_and(|work| work.left_nothing.contains(&executor))
                }
            }
        };
        let by_worker =
            page.iter().flat_map(|page| &page.finished).any(|gone| holds(&gone.application, gone.id));
        by_worker
            || snapshot
                .applications
                .iter()
                .any(|(id, page)| page.removed().any(|gone| gone.worker == entry.id && holds(id, gone.id)))
    }
}
