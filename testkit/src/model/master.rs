//! The master's books on its workers: registration, the fence, and what a restart forgets.

use super::{Spark, Worker};

/// Spark lists a dead worker for sixteen of its one-minute timeouts.
const DEAD_WORKERS_STAY_MS: u64 = 16 * 60 * 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Down,
    /// The port is open, and every path answers with HTML.
    Starting,
    Standby,
    Recovering,
    Alive,
}

impl Phase {
    pub fn is_serving(self) -> bool {
        matches!(self, Self::Recovering | Self::Alive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerState {
    Alive,
    Unknown,
    Decommissioned,
    Dead { since: u64 },
}

/// A worker as the master knows it.
#[derive(Clone, Debug)]
pub struct Listing {
    pub worker: Worker,
    pub state: WorkerState,
    /// The executors' cores and memory when it was fenced or died. The master never gives them back.
    stale: (u32, u32),
}

impl Spark {
    /// Returns whether a worker was fenced. As in Spark, the master does not schedule afterwards.
    pub fn fence(&mut self, host: &str) -> bool {
        let open = |l: &Listing| {
            l.worker.host == host && matches!(l.state, WorkerState::Alive | WorkerState::Unknown)
        };
        let Some(index) = self.listings.iter().position(open) else { return false };
        if let Some(app) = self.ambush.take() {
            self.enrol(app);
            self.place(self.applications.len() - 1, index);
        }
        let id = self.listings[index].worker.id.clone();
        self.listings[index].stale = self.granted_on(&id);
        self.listings[index].state = WorkerState::Decommissioned;
        let executors = self.applications.iter_mut().flat_map(|app| &mut app.executors);
        executors.filter(|executor| executor.worker == id).for_each(|executor| executor.granted = false);
        self.fenced.push(id);
        true
    }

    pub fn state_of(&self, id: &str) -> Option<WorkerState> {
        self.listings.iter().find(|listing| listing.worker.id == id).map(|listing| listing.state)
    }

    pub fn stop_master(&mut self) {
        self.phase = Phase::Down;
    }

    /// Starts the master's process; [`Spark::step`] takes it from there. Fences never survive.
    pub fn start_master(&mut self, recovers: bool) {
        (self.phase, self.recovers) = (Phase::Starting, recovers);
        self.listings.retain(|l| recovers && matches!(l.state, WorkerState::Alive | WorkerState::Unknown));
        self.listings.iter_mut().for_each(|listing| listing.state = WorkerState::Unknown);
        if !recovers {
            for app in &mut self.applications {
                app.known = false;
                app.executors.iter_mut().for_each(|executor| executor.granted = false);
            }
            self.drivers.retain(|driver| driver.worker.is_some());
            self.drivers.iter_mut().for_each(|driver| driver.known = false);
        }
    }

    /// Does the next thing that a starting master or a returning worker would. False if there is none.
    pub fn step(&mut self) -> bool {
        match self.phase {
            Phase::Down => return false,
            Phase::Starting => self.phase = Phase::Standby,
            Phase::Standby if self.recovers => self.phase = Phase::Recovering,
            Phase::Standby => self.phase = Phase::Alive,
            Phase::Recovering => self.recover_one(),
            Phase::Alive => {
                let unlisted = self.workers.iter().find(|worker| self.state_of(&worker.id).is_none());
                let Some(id) = unlisted.map(|worker| worker.id.clone()) else { return false };
                self.register(&id);
            }
        }
        true
    }

    pub fn settle(&mut self) {
        while self.step() {}
    }

    fn recover_one(&mut self) {
        let Some(listing) = self.listings.iter_mut().find(|l| l.state == WorkerState::Unknown) else {
            self.phase = Phase::Alive;
            return self.schedule();
        };
        let answers = self.workers.iter().any(|worker| worker.id == listing.worker.id);
        listing.state = if answers { WorkerState::Alive } else { WorkerState::Dead { since: self.now } };
    }

    pub(super) fn register(&mut self, id: &str) {
        let Some(worker) = self.workers.iter().find(|worker| worker.id == id).cloned() else { return };
        if self.phase != Phase::Alive {
            return;
        }
        // The master has a returning worker kill whatever it finds there and does not know.
        self.end_work_on(id);
        let now = self.now;
        self.listings.retain(|listing| match listing.state {
            WorkerState::Dead { since } => {
                listing.worker.host != worker.host && now < since + DEAD_WORKERS_STAY_MS
            }
            _ => true,
        });
        self.listings.push(Listing { worker, state: WorkerState::Alive, stale: (0, 0) });
        self.schedule();
    }

    pub(super) fn bury(&mut self, id: &str) {
        let granted = self.granted_on(id);
        if let Some(listing) = self.listings.iter_mut().find(|listing| listing.worker.id == id) {
            listing.stale = (listing.stale.0 + granted.0, listing.stale.1 + granted.1);
            listing.state = WorkerState::Dead { since: self.now };
        }
    }

    /// The cores and memory that the master shows as used.
    pub(super) fn booked(&self, listing: &Listing) -> (u32, u32) {
        let id = &listing.worker.id;
        match listing.state {
            WorkerState::Alive => self.in_use(id),
            WorkerState::Unknown => (0, 0),
            WorkerState::Dead { .. } => listing.stale,
            WorkerState::Decommissioned => {
                self.drivers_on(id).fold(listing.stale, |sum, d| (sum.0 + d.cores, sum.1 + d.memory_mb))
            }
        }
    }

    fn granted_on(&self, id: &str) -> (u32, u32) {
        let granted = self.executors_on(id).filter(|executor| executor.granted);
        granted.fold((0, 0), |sum, executor| (sum.0 + executor.cores, sum.1 + executor.memory_mb))
    }
}
