//! The master's scheduler: drivers first, then applications in order of arrival, packed onto few workers.

use super::{Executor, Phase, Spark, WorkerState};

impl Spark {
    pub fn schedule(&mut self) {
        if self.phase != Phase::Alive {
            return;
        }
        for driver in 0..self.drivers.len() {
            let asks = &self.drivers[driver];
            if asks.worker.is_none() {
                let fits = |listing: &usize| {
                    let (cores, memory_mb) = self.free(*listing);
                    cores >= asks.cores && memory_mb >= asks.memory_mb
                };
                let chosen = self.fullest_first().into_iter().find(fits);
                self.drivers[driver].worker = chosen.map(|listing| self.listings[listing].worker.id.clone());
            }
        }
        for app in 0..self.applications.len() {
            if self.applications[app].is_live() {
                for listing in self.fullest_first() {
                    self.place(app, listing);
                }
            }
        }
    }

    /// Gives an application as many executors on one worker as it wants and as fit.
    pub(super) fn place(&mut self, app: usize, listing: usize) {
        loop {
            let (free_cores, free_memory_mb) = self.free(listing);
            let worker = &self.listings[listing].worker.id;
            let app = &mut self.applications[app];
            let left = app.asks.max_cores.map_or(u32::MAX, |max| max.saturating_sub(app.granted_cores()));
            let cores = app.asks.executor_cores.unwrap_or(free_cores.min(left));
            let memory_mb = app.asks.executor_memory_mb;
            let at_limit = app.asks.executor_limit.is_some_and(|most| app.granted().count() >= most as usize);
            let fits = cores <= free_cores.min(left) && memory_mb <= free_memory_mb && !app.asks.needs_gpu;
            if at_limit || cores == 0 || !fits {
                return;
            }
            app.executors.push(Executor {
                worker: worker.clone(),
                cores,
                memory_mb,
                placed: self.now,
                runs: true,
                granted: true,
            });
        }
    }

    fn fullest_first(&self) -> Vec<usize> {
        let alive = |listing: &usize| self.listings[*listing].state == WorkerState::Alive;
        let mut order: Vec<usize> = (0..self.listings.len()).filter(alive).collect();
        order.sort_by_cached_key(|listing| self.free(*listing).0);
        order
    }

    fn free(&self, listing: usize) -> (u32, u32) {
        let worker = &self.listings[listing].worker;
        let (cores, memory_mb) = self.in_use(&worker.id);
        (worker.cores - cores, worker.memory_mb - memory_mb)
    }
}
