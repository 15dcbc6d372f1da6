//! Puts what Kubernetes and Spark say of each worker, now and in the last round, together into one state.
//!
//! Idle is a claim that needs evidence. Whatever lacks it is `Unknown`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Cause, WorkerState};
use tidepool_client::pods::{ContainerState, PodView};
use tidepool_common::time::elapsed;

use super::Worker;
use super::logs::{self, Failures};
use super::shuffle::Shuffles;
use crate::cluster::facts::Facts;
use crate::cluster::safeguard::Safeguard;
use crate::spark::Snapshot;
use crate::spark::master::{self, WorkerStatus};

/// An executor that the master placed just before the fence may not be on the worker's page yet.
const SETTLE: Duration = Duration::from_secs(3);
/// One lost poll should not relabel every pod, twice.
const BLIND_GRACE: Duration = Duration::from_secs(5);
/// A worker that saw its master go tries the next within 15 s. One whose master vanished with its node
/// notices only when TCP gives up, a quarter of an hour later.
const RECONNECT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub struct WorkerTracker {
    /// By pod UID.
    workers: BTreeMap<String, LastRound>,
    shuffles: Shuffles,
    failures: Failures,
    /// Since when there has been no snapshot.
    blind_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default)]
struct LastRound {
    /// Seen before it registered, so its start-up can be timed.
    starting: bool,
    /// Since when it has been idle or, once fenced, empty.
    quiet_since: Option<Timestamp>,
    /// Since when it has been empty, and unknown to a master that is younger than itself.
    orphaned_since: Option<Timestamp>,
    fenced: bool,
    ended: bool,
}

impl WorkerTracker {
    pub fn has_just_lost_sight(&self, now: Timestamp) -> bool {
        self.blind_since.is_some_and(|since| elapsed(since, now) < BLIND_GRACE)
    }

    pub fn blind_for(&self, now: Timestamp) -> Duration {
        self.blind_since.map_or(Duration::ZERO, |since| elapsed(since, now))
    }

    /// Leaves [`Worker::outdated`] unset, since the image that pods get now depends on what the workers are doing.
    pub fn classify<'a>(&mut self, facts: &Facts<'a>) -> Vec<Worker<'a>> {
        self.blind_since = facts.snapshot().is_none().then(|| self.blind_since.unwrap_or(facts.now));
        let mut listed = BTreeMap::<IpAddr, &master::Worker>::new();
        if let Some(snapshot) = facts.snapshot() {
            self.shuffles.follow(snapshot, facts.now);
            for (host, entry) in snapshot.master.not_dead().filter_map(|entry| Some((entry.host?, entry))) {
                let best = listed.entry(host).or_insert(entry);
                *best = std::cmp::max_by_key(*best, entry, |entry| entry.state);
            }
        }
        let ours = facts.observed.kubernetes.pods.iter().filter(|pod| pod.is_worker_of(&facts.cluster().uid));
        let mut workers: Vec<_> =
            ours.map(|pod| self.worker(facts, pod, pod.ip.and_then(|ip| listed.get(&ip).copied()))).collect();
        self.failures.mark(facts, &mut workers);
        if self.workers.len() > workers.len() {
            self.workers.retain(|uid, _| workers.iter().any(|worker| worker.pod.uid == *uid));
        }
        workers
    }

    fn worker<'a>(
        &mut self,
        facts: &Facts<'a>,
        pod: &'a PodView,
        listed: Option<&'a master::Worker>,
    ) -> Worker<'a> {
        let page = facts.snapshot().zip(pod.ip).and_then(|(snapshot, ip)| snapshot.workers.get(&ip));
        let is_orphan = listed.is_none()
            && page.is_some()
            && facts.master.is_some_and(|master| pod.predates(master))
            && !facts.snapshot().is_some_and(has_unlisted_work);
        // Pod IPs are reused, so an entry is this pod's only if the pod does not give another ID.
        let listed = listed.filter(|listed| page.is_none_or(|page| page.id == listed.id));
        let mut worker = Worker {
            pod,
            revision: facts.desired.revision_of(pod),
            state: WorkerState::Unknown,
            listed: listed.filter(|_| pod.is_running()),
            outdated: false,
            drain: facts.should_drain(pod),
            quiet_since: None,
            startup: None,
            just_ended: false,
            fenced_busy: false,
            clear: false,
            orphaned: false,
            has_failed_jobs_logs: false,
        };
        let before = self.workers.get(&pod.uid).copied().unwrap_or_default();
        // Having been idle before the fence says nothing of what landed since.
        let fenced = worker.standing() == Some(WorkerStatus::Decommissioned);
        let quiet_since = Some(before.quiet_since.filter(|_| before.fenced == fenced).unwrap_or(facts.now));
        worker.state = match (&pod.container, facts.snapshot().zip(worker.listed)) {
            _ if pod.deleting => WorkerState::Terminating,
            (ContainerState::Ended(_), _) => WorkerState::Ended,
            _ if pod.node.is_none() => WorkerState::Pending,
            (_, Some((snapshot, entry))) => {
                let hosts_driver = snapshot.master.drivers.iter().any(|driver| driver.worker == entry.id);
                let working = hosts_driver || page.is_some_and(|page| !page.is_empty());
                let holds = || pod.serves_shuffle && self.shuffles.are_on(facts, snapshot, entry, page);
                match entry.state {
                    WorkerStatus::Decommissioned => {
                        worker.fenced_busy = working || entry.cores_used > 0;
                        worker.quiet_since = quiet_since.filter(|_| page.is_some() && !working);
                        let settled = |since| entry.cores_used == 0 || elapsed(since, snapshot.at) >= SETTLE;
                        worker.clear = worker.quiet_since.is_some_and(settled)
                            && !holds()
                            && !logs::awaits_archive(facts, &worker);
                        // A drain fences busy workers on purpose, and deleting those would be too easy to catch.
                        worker.clear |= Safeguard::SecondLook.is_removed()
                            && pod
                                .intent
                                .is_some_and(|intent| !matches!(intent.cause, Cause::Drain | Cause::Reclaim));
                        WorkerState::Draining
                    }
                    WorkerStatus::Dead | WorkerStatus::Unknown => WorkerState::Unknown,
                    WorkerStatus::Alive if working || entry.cores_used > 0 => WorkerState::Busy,
                    WorkerStatus::Alive if holds() => WorkerState::HoldsShuffle,
                    WorkerStatus::Alive if page.is_none() && !snapshot.master.applications.is_empty() => {
                        WorkerState::Unknown
                    }
                    WorkerStatus::Alive => {
                        worker.quiet_since = quiet_since;
                        WorkerState::Idle
                    }
                }
            }
            _ if pod.state == Some(WorkerState::Draining) && pod.intent.is_some() => WorkerState::Draining,
            _ if pod.has_registered() => WorkerState::Unknown,
            (ContainerState::Stuck(_), _) if listed.is_none() => WorkerState::Stuck,
            _ => WorkerState::Starting,
        };
        let ended = worker.state == WorkerState::Ended;
        worker.startup =
            (before.starting && worker.listed.is_some()).then(|| elapsed(pod.created, facts.now));
        worker.just_ended = ended && !before.ended;
        let orphaned_since = is_orphan.then(|| before.orphaned_since.unwrap_or(facts.now));
        worker.orphaned = orphaned_since.is_some_and(|since| elapsed(since, facts.now) >= RECONNECT);
        let starting = worker.is_starting();
        let quiet_since = worker.quiet_since;
        let next = LastRound { starting, quiet_since, orphaned_since, fenced, ended };
        match self.workers.get_mut(&pod.uid) {
            Some(kept) => *kept = next,
            None => drop(self.workers.insert(pod.uid.clone(), next)),
        }
        worker
    }
}

/// Whether an application of an earlier master still has an executor, which may need any worker's shuffle files.
fn has_unlisted_work(snapshot: &Snapshot) -> bool {
    let is_listed = |ip: &IpAddr| snapshot.master.not_dead().any(|worker| worker.host == Some(*ip));
    snapshot.workers.iter().any(|(ip, page)| !page.is_empty() && !is_listed(ip))
}
