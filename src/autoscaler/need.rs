//! Need: the workers that cannot be stopped, plus those that unmet demand would fill.
//!
//! Executors are packed whole, by cores and by memory: first into workers that are there or on their
//! way, then into new workers of the first group that they fit.

pub use crate::compat::in_need::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub cores: u32,
    pub memory_mib: u32,
}

/// Executors, or a driver, that the master has yet to place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecutorRequest {
    /// `None` if each takes all the free cores of its worker.
    pub cores_each: Option<u32>,
    pub memory_each_mib: u32,
    /// It is met when either of these is used up.
    pub executors: u32,
    pub cores: u32,
}

/// A worker that exists, and is not leaving.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    /// `None` if its group was removed.
    pub group: Option<usize>,
    pub free: Room,
    /// It counts as need whether or not anything more is put on it.
    pub pinned: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub worker: Room,
    pub max: u32,
    /// False while the group backs off.
    pub open: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    /// For each group, at most its `max` unless more than that are pinned.
    pub groups: Vec<u32>,
    /// Further workers that no open group has room for.
    pub beyond: u32,
}

impl ExecutorRequest {
    pub fn is_met(&self) -> bool {
        self.executors == 0 || self.cores < self.cores_each.unwrap_or(1)
    }

    pub fn fits(&self, room: Room) -> bool {
        room.cores >= self.cores_each.unwrap_or(1) && room.memory_mib >= self.memory_each_mib
    }

    /// Moves as much as fits into `room`, and says whether anything did.
    fn fill(&mut self, room: &mut Room) -> bool {
        if self.is_met() || !self.fits(*room) {
            return false;
        }
        let cores = room.cores.min(self.cores);
        let each = self.cores_each.unwrap_or(cores).max(1);
        let count = (cores / each).min(self.executors).min(room.memory_mib / self.memory_each_mib.max(1));
        self.executors -= count;
        self.cores -= count * each;
        room.cores -= count * each;
        room.memory_mib -= count * self.memory_each_mib;
        count > 0
    }

    /// How many empty workers it would take, by division: a request can be for billions of cores.
    fn workers(mut self, mut worker: Room) -> u32 {
        let whole = self;
        if !self.fill(&mut worker) {
            return 0;
        }
        let cores = whole.cores - whole.cores % whole.cores_each.unwrap_or(1).max(1);
        whole
            .executors
            .div_ceil(whole.executors - self.executors)
            .min(cores.div_ceil(whole.cores - self.cores))
    }
}

/// `requests` come in the order in which the master serves them.
pub fn need(offers: &[Offer], mut supply: Vec<Supply>, requests: &[ExecutorRequest]) -> Need {
    let mut need = Need { groups: vec![0; offers.len()], beyond: 0 };
    for group in supply.iter().filter(|worker| worker.pinned).filter_map(|worker| worker.group) {
        need.groups[group] += 1;
    }
    supply.sort_by_key(|worker| (!worker.pinned, worker.group));
    for mut request in requests.iter().copied() {
        supply.retain(|worker| worker.free.cores > 0);
        for worker in &mut supply {
            let wanted = worker.group.filter(|group| need.groups[*group] < offers[*group].max);
            if worker.pinned {
                request.fill(&mut worker.free);
            } else if let Some(group) = wanted
                && request.fill(&mut worker.free)
            {
                worker.pinned = true;
                need.groups[group] += 1;
            }
        }
        for (group, offer) in offers.iter().enumerate().filter(|(_, offer)| offer.open) {
            while need.groups[group] < offer.max {
                let mut free = offer.worker;
                if !request.fill(&mut free) {
                    break;
                }
                need.groups[group] += 1;
                supply.push(Supply { group: Some(group), free, pinned: true });
            }
        }
        let left = offers
            .iter()
            .find(|offer| request.fits(offer.worker))
            .map_or(0, |offer| request.workers(offer.worker));
        need.beyond = need.beyond.saturating_add(left);
    }
    need
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: Room = Room { cores: 4, memory_mib: 8192 };

    fn offer(max: u32) -> Offer {
        Offer { worker: WORKER, max, open: true }
    }

    fn executors(executors: u32, cores: u32, memory_each_mib: u32) -> ExecutorRequest {
        ExecutorRequest { cores_each: Some(cores), memory_each_mib, executors, cores: u32::MAX }
    }

    #[test]
    fn executors_are_packed_whole_by_cores_and_by_memory() {
        let capped = |cores_each, cores| ExecutorRequest {
            cores_each,
            memory_each_mib: 1024,
            executors: u32::MAX,
            cores,
        };
        for (request, workers) in [
            (executors(4, 2, 1024), 2),
            (executors(4, 3, 1024), 4),
            (executors(4, 1, 5000), 4),
            (capped(Some(2), 5), 1),
            (capped(Some(2), 1), 0),
            (capped(None, 5), 2),
            (executors(4, 5, 1024), 0),
            (executors(4, 1, 9000), 0),
        ] {
            assert_eq!(need(&[offer(100)], vec![], &[request]).groups, [workers], "{request:?}");
            assert_eq!(need(&[offer(0)], vec![], &[request]).beyond, workers, "{request:?}");
        }
    }

    #[test]
    fn applications_share_workers() {
        assert_eq!(need(&[offer(9)], vec![], &[executors(1, 3, 1024), executors(1, 1, 1024)]).groups, [1]);
    }

    #[test]
    fn spare_workers_count_only_when_something_would_land_on_them() {
        let busy = Supply { group: Some(0), free: Room { cores: 1, memory_mib: 1024 }, pinned: true };
        let spare = Supply { group: Some(0), free: WORKER, pinned: false };
        let with = |request| need(&[offer(9)], vec![spare, busy, spare], &[request]).groups;
        assert_eq!(with(executors(1, 1, 1024)), [1]);
        assert_eq!(with(executors(2, 1, 1024)), [2]);
        assert_eq!(with(executors(3, 4, 1024)), [4]);
    }

    #[test]
    fn an_executor_goes_to_the_first_open_group_that_it_fits() {
        let large = Offer { worker: Room { cores: 16, memory_mib: 65536 }, ..offer(9) };
        let groups = |first, request| need(&[first, large], vec![], &[request]).groups;
        assert_eq!(groups(offer(9), executors(2, 4, 1024)), [2, 0]);
        assert_eq!(groups(offer(9), executors(2, 8, 1024)), [0, 1]);
        assert_eq!(groups(offer(1), executors(2, 4, 1024)), [1, 1]);
        assert_eq!(groups(Offer { open: false, ..offer(9) }, executors(2, 4, 1024)), [0, 1]);
    }

    #[test]
    fn a_worker_starting_in_a_later_group_is_not_asked_for_twice() {
        let starting = Supply { group: Some(1), free: WORKER, pinned: false };
        assert_eq!(need(&[offer(9), offer(9)], vec![starting], &[executors(1, 4, 1024)]).groups, [0, 1]);
    }

    #[test]
    fn an_absurd_request_is_counted_not_enumerated() {
        let found = need(&[offer(3)], vec![], &[executors(2_000_000_000, 1, 1024)]);
        assert_eq!(found, Need { groups: vec![3], beyond: 499_999_997 });
    }
}
