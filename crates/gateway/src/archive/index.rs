//! Pure: every run's record, in order of start, and which of them go.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use tidepool_common::time::elapsed;
use tidepool_wire::Id;
use tidepool_wire::runs::{Page, Run, RunGroup};

use super::liveness::Liveness;

/// About what a run's record and folders take on a volume, beside its streams.
pub const RUN_OVERHEAD: u64 = 32 << 10;
/// The same for each stream's folder, and the unused part of its last block.
pub const STREAM_OVERHEAD: u64 = 8 << 10;

/// The runs to delete.
pub struct Expired {
    /// Each is a driver with its applications, which go together.
    pub families: Vec<Vec<Id>>,
    /// Whether they free as many bytes as were wanted.
    pub makes_room: bool,
}

fn footprint(run: &Run) -> u64 {
    run.bytes + RUN_OVERHEAD + u64::from(run.streams) * STREAM_OVERHEAD
}

#[derive(Default)]
pub struct Index {
    runs: BTreeMap<(Timestamp, Id), Run>,
    started: HashMap<Id, Timestamp>,
}

impl Index {
    fn key(&self, id: &Id) -> Option<(Timestamp, Id)> {
        Some((*self.started.get(id)?, id.clone()))
    }

    pub fn get(&self, id: &Id) -> Option<&Run> {
        self.runs.get(&self.key(id)?)
    }

    pub fn remove(&mut self, id: &Id) -> Option<Run> {
        self.runs.remove(&(self.started.remove(id)?, id.clone()))
    }

    pub fn insert(&mut self, run: Run) {
        self.remove(&run.id);
        self.started.insert(run.id.clone(), run.started);
        self.runs.insert((run.started, run.id.clone()), run);
    }

    pub fn resize(&mut self, id: &Id, bytes: u64, streams: u32) {
        if let Some(run) = self.key(id).and_then(|key| self.runs.get_mut(&key)) {
            run.bytes = bytes;
            run.streams = streams;
        }
    }

    /// About what all runs take on a volume.
    pub fn bytes(&self) -> u64 {
        self.runs.values().map(footprint).sum()
    }

    fn driver_of(&self, run: &Run) -> Option<&Run> {
        self.get(run.driver.as_ref()?).filter(|driver| driver.applications.contains(&run.id))
    }

    /// Drivers, and the applications that have none. The oldest first.
    fn heads(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs.values().filter(|run| self.driver_of(run).is_none())
    }

    fn whole<'a>(&'a self, head: &'a Run) -> impl Iterator<Item = &'a Run> {
        [head].into_iter().chain(head.applications.iter().filter_map(|id| self.get(id)))
    }

    fn found(&self, head: &Run) -> RunGroup {
        RunGroup { runs: self.whole(head).cloned().collect(), outputs: Vec::new(), profiles: Vec::new() }
    }

    pub fn find(&self, name: &Id) -> Option<RunGroup> {
        let run = self.get(name).or_else(|| self.runs.values().rfind(|run| run.name == name.as_str()))?;
        Some(self.found(self.driver_of(run).unwrap_or(run)))
    }

    pub fn latest(&self, page: &Page, count: usize) -> Vec<RunGroup> {
        let heads = self.heads().rev().filter(|head| page.takes(head));
        heads.skip(page.skip).take(count).map(|head| self.found(head)).collect()
    }

    /// A head, and the applications that agree that it is their driver. So every run is in one family at most.
    fn family<'a>(&'a self, head: &'a Run) -> impl Iterator<Item = &'a Run> {
        self.whole(head).filter(|run| run.id == head.id || run.driver.as_ref() == Some(&head.id))
    }

    /// Of the runs that are over: those past `retention`, and then those that ended first, until `wanted` bytes are freed.
    pub fn expired(
        &self,
        liveness: &Liveness,
        now: Timestamp,
        retention: Duration,
        mut wanted: u64,
    ) -> Expired {
        let mut candidates = BTreeMap::new();
        for head in self.heads() {
            let ended = self.family(head).map(|run| run.seen).fold(head.seen, Timestamp::max);
            let is_due = wanted > 0 || elapsed(ended, now) >= retention;
            if is_due && !self.family(head).any(|run| liveness.may_run(run, now)) {
                candidates.insert((ended, &head.id), head);
            }
        }
        let mut families = Vec::new();
        for ((ended, _), head) in candidates {
            if wanted == 0 && elapsed(ended, now) < retention {
                break;
            }
            wanted = wanted.saturating_sub(self.family(head).map(footprint).sum());
            families.push(self.family(head).map(|run| run.id.clone()).collect());
        }
        Expired { families, makes_room: wanted == 0 }
    }
}
