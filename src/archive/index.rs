//! Pure: every run's record, in order of start, and which of them go.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::wire::{Found, Run};
use crate::agent::watch::Id;
use crate::runtime::clock::elapsed;

/// About what a run's record and folders take on a volume, beside its streams.
const OVERHEAD: u64 = 32 << 10;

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

    pub fn merge(&mut self, note: Run) -> &Run {
        let mut run = self.remove(&note.id).unwrap_or_else(|| note.clone());
        run.merge(note);
        self.started.insert(run.id.clone(), run.started);
        self.runs.entry((run.started, run.id.clone())).or_insert(run)
    }

    pub fn resize(&mut self, id: &Id, bytes: u64) {
        if let Some(run) = self.key(id).and_then(|key| self.runs.get_mut(&key)) {
            run.bytes = bytes;
        }
    }

    pub fn bytes(&self) -> u64 {
        self.runs.values().map(|run| run.bytes + OVERHEAD).sum()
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

    fn found(&self, head: &Run) -> Found {
        Found { runs: self.whole(head).cloned().collect(), outputs: Vec::new(), profiles: Vec::new() }
    }

    pub fn find(&self, name: &Id) -> Option<Found> {
        let run = self.get(name).or_else(|| self.runs.values().rfind(|run| run.name == name.as_str()))?;
        Some(self.found(self.driver_of(run).unwrap_or(run)))
    }

    pub fn latest(&self, skip: usize, count: usize) -> Vec<Found> {
        self.heads().rev().skip(skip).take(count).map(|head| self.found(head)).collect()
    }

    /// Those past `retention`, and the oldest until `wanted` bytes are freed. Also says whether they will be.
    pub fn doomed(&self, now: Timestamp, retention: Duration, mut wanted: u64) -> (Vec<Id>, bool) {
        let mut doomed = Vec::new();
        for head in self.heads() {
            let may_go = |run: &Run| !run.is_live(now) && (wanted > 0 || elapsed(run.seen, now) >= retention);
            if self.whole(head).all(may_go) {
                for run in self.whole(head) {
                    wanted = wanted.saturating_sub(run.bytes + OVERHEAD);
                    doomed.push(run.id.clone());
                }
            }
        }
        (doomed, wanted == 0)
    }
}
