//! Need: the workers that cannot be stopped, plus those that unmet demand would fill.
//!
//! Executors are packed whole, by cores, memory and devices: first into workers that are there or on their
//! way, then into new workers of the first group that they fit. Groups with devices that an executor does not
//! need come last.

use std::collections::BTreeMap;

/// Spark's custom resources, such as `gpu`, and how many of each.
pub type Devices = BTreeMap<String, u32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub cores: u32,
    pub memory_mib: u32,
    pub devices: Devices,
}

/// Executors, or a driver, that the master has yet to place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExecutorRequest {
    /// `None` if each takes all the free cores of its worker.
    pub cores_each: Option<u32>,
    pub memory_each_mib: u32,
    pub devices_each: Devices,
    /// It is met when either of these is used up.
    pub executors: u32,
    pub cores: u32,
}

/// A worker that exists, and is not leaving.
#[derive(Clone, Debug)]
pub struct Supply {
    /// `None` if its group was removed.
    pub group: Option<usize>,
    pub free: Room,
    /// It counts as need whether or not anything more is put on it.
    pub pinned: bool,
}

#[derive(Clone, Debug)]
pub struct Offer {
    pub worker: Room,
    pub max: u32,
    /// False while the group backs off.
    pub open: bool,
    /// The group whose `max` and place in the order it shares: itself, unless it is an earlier shape of one.
    pub pool: usize,
    pub rank: Rank,
}

/// An executor is given only the offers of the best rank that it fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Serving,
    /// An earlier shape, or a removed group.
    Reserve,
    /// A new shape that does not start.
    Failing,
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

    pub fn fits(&self, room: &Room) -> bool {
        room.cores >= self.cores_each.unwrap_or(1)
            && room.memory_mib >= self.memory_each_mib
            && self.by_devices(room) > 0
    }

    /// How many executors the devices in `room` are enough for.
    fn by_devices(&self, room: &Room) -> u32 {
        let enough = |(name, each): (&String, &u32)| room.devices.get(name).unwrap_or(&0).checked_div(*each);
        self.devices_each.iter().filter_map(enough).min().unwrap_or(u32::MAX)
    }

    /// The kinds of device in `room` that it has no use for.
    fn wastes(&self, room: &Room) -> usize {
        room.devices.keys().filter(|name| !self.devices_each.contains_key(*name)).count()
    }

    /// Moves as much as fits into `room`, and says whether anything did.
    fn fill(&mut self, room: &mut Room) -> bool {
        if self.is_met() || !self.fits(room) {
            return false;
        }
        let cores = room.cores.min(self.cores);
        let each = self.cores_each.unwrap_or(cores).max(1);
        let count = (cores / each).min(self.executors).min(room.memory_mib / self.memory_each_mib.max(1));
        let count = count.min(self.by_devices(room));
        self.executors -= count;
        self.cores -= count * each;
        room.cores -= count * each;
        room.memory_mib -= count * self.memory_each_mib;
        for (name, free) in &mut room.devices {
            *free -= count * self.devices_each.get(name).unwrap_or(&0);
        }
        count > 0
    }

    /// How many empty workers it would take, by division: a request can be for billions of cores.
    fn workers(&self, worker: &Room) -> u32 {
        let mut rest = self.clone();
        if !rest.fill(&mut worker.clone()) {
            return 0;
        }
        let cores = self.cores - self.cores % self.cores_each.unwrap_or(1).max(1);
        self.executors.div_ceil(self.executors - rest.executors).min(cores.div_ceil(self.cores - rest.cores))
    }
}

/// `requests` come in the order in which the master serves them.
pub fn need(offers: &[Offer], supply: Vec<Supply>, requests: &[ExecutorRequest]) -> Need {
    pack(offers, supply, requests).0
}

/// Also says of each request whether it was met.
pub fn pack(offers: &[Offer], mut supply: Vec<Supply>, requests: &[ExecutorRequest]) -> (Need, Vec<bool>) {
    let mut met = Vec::with_capacity(requests.len());
    let mut need = Need { groups: vec![0; offers.len()], beyond: 0 };
    for group in supply.iter().filter(|worker| worker.pinned).filter_map(|worker| worker.group) {
        need.groups[group] += 1;
    }
    let is_below_max = |need: &Need, offer: &Offer| {
        let sharing = offers.iter().zip(&need.groups).filter(|(other, _)| other.pool == offer.pool);
        sharing.map(|(_, workers)| workers).sum::<u32>() < offer.max
    };
    supply.sort_by_key(|worker| (!worker.pinned, worker.free.devices.len(), worker.group));
    for mut request in requests.iter().cloned() {
        supply.retain(|worker| worker.free.cores > 0);
        for worker in &mut supply {
            if worker.pinned {
                request.fill(&mut worker.free);
            } else if let Some(group) = worker.group.filter(|group| is_below_max(&need, &offers[*group]))
                && request.fill(&mut worker.free)
            {
                worker.pinned = true;
                need.groups[group] += 1;
            }
        }
        let mut fitting: Vec<_> =
            offers.iter().enumerate().filter(|(_, offer)| request.fits(&offer.worker)).collect();
        let best = fitting.iter().map(|(_, offer)| offer.rank).min();
        fitting.retain(|(_, offer)| Some(offer.rank) == best);
        fitting.sort_by_key(|(_, offer)| (request.wastes(&offer.worker), offer.pool));
        for &(group, offer) in fitting.iter().filter(|(_, offer)| offer.open) {
            while is_below_max(&need, offer) {
                let mut free = offer.worker.clone();
                if !request.fill(&mut free) {
                    break;
                }
                need.groups[group] += 1;
                supply.push(Supply { group: Some(group), free, pinned: true });
            }
        }
        let left = fitting.first().map_or(0, |(_, offer)| request.workers(&offer.worker));
        need.beyond = need.beyond.saturating_add(left);
        met.push(request.is_met());
    }
    (need, met)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: Room = Room { cores: 4, memory_mib: 8192, devices: Devices::new() };
    const LARGE: Room = Room { cores: 16, memory_mib: 65536, devices: Devices::new() };

    fn offer(pool: usize, max: u32) -> Offer {
        Offer { worker: WORKER, max, open: true, pool, rank: Rank::Serving }
    }

    fn executors(executors: u32, cores: u32, memory_each_mib: u32) -> ExecutorRequest {
        let cores_each = Some(cores);
        ExecutorRequest { cores_each, memory_each_mib, executors, cores: u32::MAX, ..Default::default() }
    }

    #[test]
    fn executors_are_packed_whole_by_cores_and_by_memory() {
        let capped =
            |cores_each, cores| ExecutorRequest { cores_each, cores, ..executors(u32::MAX, 0, 1024) };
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
            let request = [request];
            assert_eq!(need(&[offer(0, 100)], vec![], &request).groups, [workers], "{request:?}");
            assert_eq!(need(&[offer(0, 0)], vec![], &request).beyond, workers, "{request:?}");
        }
    }

    #[test]
    fn applications_share_workers() {
        assert_eq!(need(&[offer(0, 9)], vec![], &[executors(1, 3, 1024), executors(1, 1, 1024)]).groups, [1]);
    }

    #[test]
    fn spare_workers_count_only_when_something_would_land_on_them() {
        let busy =
            Supply { group: Some(0), free: Room { cores: 1, memory_mib: 1024, ..WORKER }, pinned: true };
        let spare = Supply { group: Some(0), free: WORKER, pinned: false };
        let with = |request| {
            need(&[offer(0, 9)], vec![spare.clone(), busy.clone(), spare.clone()], &[request]).groups
        };
        assert_eq!(with(executors(1, 1, 1024)), [1]);
        assert_eq!(with(executors(2, 1, 1024)), [2]);
        assert_eq!(with(executors(3, 4, 1024)), [4]);
    }

    #[test]
    fn an_executor_goes_to_the_first_open_group_that_it_fits() {
        let groups = |first, request| {
            need(&[first, Offer { worker: LARGE, ..offer(1, 9) }], vec![], &[request]).groups
        };
        assert_eq!(groups(offer(0, 9), executors(2, 4, 1024)), [2, 0]);
        assert_eq!(groups(offer(0, 9), executors(2, 8, 1024)), [0, 1]);
        assert_eq!(groups(offer(0, 1), executors(2, 4, 1024)), [1, 1]);
        assert_eq!(groups(Offer { open: false, ..offer(0, 9) }, executors(2, 4, 1024)), [0, 1]);
    }

    #[test]
    fn devices_go_to_those_who_need_them_and_to_others_only_as_a_last_choice() {
        let gpus = |count| Devices::from([("gpu".into(), count)]);
        let offers = [Offer { worker: Room { devices: gpus(2), ..WORKER }, ..offer(0, 9) }, offer(1, 2)];
        let with_gpus =
            |count, each| ExecutorRequest { devices_each: gpus(each), ..executors(count, 1, 1024) };
        for (request, groups) in [
            (with_gpus(3, 1), [2, 0]),
            (with_gpus(3, 2), [3, 0]),
            (with_gpus(1, 3), [0, 0]),
            (executors(2, 4, 1024), [0, 2]),
            (executors(3, 4, 1024), [1, 2]),
        ] {
            let request = [request];
            assert_eq!(need(&offers, vec![], &request).groups, groups, "{request:?}");
        }
    }

    #[test]
    fn an_earlier_shape_shares_its_groups_max_and_takes_only_what_nothing_else_fits() {
        let offers = [offer(0, 3), Offer { worker: LARGE, rank: Rank::Reserve, ..offer(0, 3) }];
        let found = need(&offers, vec![], &[executors(2, 16, 1024), executors(2, 4, 1024)]);
        assert_eq!(found, Need { groups: vec![1, 2], beyond: 1 });
        let closed = [Offer { open: false, ..offers[0].clone() }, offers[1].clone()];
        assert_eq!(need(&closed, vec![], &[executors(1, 4, 1024)]).groups, [0, 0]);
    }

    #[test]
    fn a_removed_group_stands_in_for_one_that_does_not_start() {
        let offers =
            [Offer { rank: Rank::Failing, ..offer(0, 3) }, Offer { rank: Rank::Reserve, ..offer(1, 3) }];
        assert_eq!(need(&offers, vec![], &[executors(2, 4, 1024)]).groups, [0, 2]);
        assert_eq!(need(&offers[..1], vec![], &[executors(2, 4, 1024)]).groups, [2]);
    }

    #[test]
    fn a_worker_starting_in_a_later_group_is_not_asked_for_twice() {
        let starting = Supply { group: Some(1), free: WORKER, pinned: false };
        assert_eq!(
            need(&[offer(0, 9), offer(1, 9)], vec![starting], &[executors(1, 4, 1024)]).groups,
            [0, 1]
        );
    }

    #[test]
    fn an_absurd_request_is_counted_not_enumerated() {
        let found = need(&[offer(0, 3)], vec![], &[executors(2_000_000_000, 1, 1024)]);
        assert_eq!(found, Need { groups: vec![3], beyond: 499_999_997 });
    }
}
