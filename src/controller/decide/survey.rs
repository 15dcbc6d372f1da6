//! Puts what Kubernetes and Spark say of each pod together into one state.
//!
//! Idle is a claim that needs evidence. Whatever lacks it is `Unknown`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::memory::{ApplicationMemory, WorkerMemory};
use super::{Blueprint, Container, Memory, PodView, Seen, after, elapsed, master_pod, whole_seconds};
use crate::api::cluster::ImageUpdate;
use crate::api::reason::{Reason, WorkerState};
use crate::api::valid::{Lockstep, ValidCluster};
use crate::resources::Child;
use crate::spark::master::{self, Standing};
use crate::spark::{Snapshot, worker};

/// How long a reading may justify stopping something. A master takes longer than this to restart and
/// take its workers back, so a fence that was seen within it has not been forgotten.
const FRESH: Duration = Duration::from_secs(5);
/// An executor that the master placed just before the fence may not be on the worker's page yet.
const SETTLE: Duration = Duration::from_secs(3);

pub struct Survey<'a> {
    pub blueprint: &'a Blueprint,
    pub seen: &'a Seen,
    pub now: Timestamp,
    pub master: Option<&'a PodView>,
    pub workers: Vec<Worker<'a>>,
    /// Until when running pods may be stopped on this evidence, if at all.
    pub fresh_until: Option<Timestamp>,
    /// No application, driver or working fenced worker is left, on a reading beyond doubt.
    pub quiet: bool,
    /// The image and secret that pods get now.
    pub lockstep: Lockstep,
    /// When the cluster was suspended or deleted.
    pub stopping_since: Option<Timestamp>,
}

pub struct Worker<'a> {
    pub pod: &'a PodView,
    /// Its place in the spec. `None` if the group was removed.
    pub group: Option<usize>,
    pub state: WorkerState,
    /// The master's entry for it.
    pub listed: Option<&'a master::Worker>,
    pub outdated: bool,
    /// A person, or a node autoscaler, wants it off its node.
    pub drain: bool,
    pub quiet_since: Option<Timestamp>,
    /// How long it took to register, in the round that first sees it so.
    pub startup: Option<Duration>,
    /// Work was on it when it was fenced.
    pub fenced_busy: bool,
    /// Fenced, and shown by the second look to hold nothing.
    pub clear: bool,
}

impl Worker<'_> {
    /// Takes a slot: neither fenced nor on its way out.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, WorkerState::Draining | WorkerState::Ended | WorkerState::Terminating)
    }

    pub fn is_starting(&self) -> bool {
        self.state <= WorkerState::Starting
    }

    pub fn standing(&self) -> Option<Standing> {
        self.listed.map(|listed| listed.state)
    }

    /// Whether an eviction could cost anything. A starting worker may have work before we hear of it.
    pub fn needs_protection(&self) -> bool {
        !self.clear && !matches!(self.state, WorkerState::Idle | WorkerState::Stuck)
    }
}

impl<'a> Survey<'a> {
    pub fn cluster(&self) -> &'a ValidCluster {
        &self.blueprint.cluster
    }

    pub fn reading(&self) -> Option<&'a Snapshot> {
        self.seen.reading.as_ref().ok()
    }

    pub fn group(&self, group: usize) -> impl Iterator<Item = &Worker<'a>> {
        self.workers.iter().filter(move |worker| worker.group == Some(group))
    }

    /// Live workers whose container runs.
    pub fn running(&self) -> u32 {
        self.workers.iter().filter(|worker| worker.is_live() && worker.pod.is_running()).count() as u32
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        self.fresh_until.is_some_and(|until| now <= until)
    }

    pub fn should_drain(&self, pod: &PodView) -> bool {
        pod.drain || pod.node.as_ref().is_some_and(|node| self.seen.draining_nodes.contains(node))
    }

    /// Started for a fenced worker that is still there, and so not ours to withdraw.
    pub fn is_replacement(&self, worker: &Worker) -> bool {
        let fenced = |name: &String| {
            self.workers.iter().any(|w| w.state == WorkerState::Draining && w.pod.latest_fence() == *name)
        };
        worker.is_starting() && worker.pod.replaces.as_ref().is_some_and(fenced)
    }

    /// How many workers the master lists that match no pod of ours.
    pub fn strangers(&self) -> usize {
        let ours = self.workers.iter().filter(|worker| worker.standing() == Some(Standing::Alive)).count();
        self.reading().map_or(0, |reading| reading.master.alive().count().saturating_sub(ours))
    }

    pub fn is_overdue(&self, worker: &Worker) -> bool {
        let timeout = worker.group.map(|group| self.cluster().groups[group].start_timeout);
        worker.is_starting() && elapsed(worker.pod.created, self.now) > timeout.unwrap_or_default()
    }

    pub fn master_is_outdated(&self) -> bool {
        self.master.is_some_and(|pod| {
            pod.revision != self.cluster().master.revision || pod.lockstep.as_ref() != Some(&self.lockstep)
        })
    }

    /// No master is serving, and no worker runs that could be carrying on without one.
    pub fn is_down(&self) -> bool {
        // One that never registered, and does not match the master, cannot have been given work by it.
        let stranded = |pod: &PodView| {
            !pod.has_registered() && self.master.is_some_and(|master| master.lockstep != pod.lockstep)
        };
        self.reading().is_none()
            && !self.master.is_some_and(PodView::is_ready)
            && !self
                .workers
                .iter()
                .any(|worker| worker.pod.is_running() && !worker.pod.deleting && !stranded(worker.pod))
    }
}

pub fn survey<'a>(
    blueprint: &'a Blueprint,
    seen: &'a Seen,
    memory: &mut Memory,
    now: Timestamp,
) -> Survey<'a> {
    let cluster = &blueprint.cluster;
    memory.follow(cluster);
    let reading = seen.reading.as_ref().ok();
    memory.blind_since = reading.is_none().then(|| memory.blind_since.unwrap_or(now));
    if let Some(reading) = reading {
        follow_applications(reading, memory, now);
    }
    let suspended_at = cluster.suspend.then(|| seen.suspended_at.unwrap_or(whole_seconds(now)));
    let mut survey = Survey {
        blueprint,
        seen,
        now,
        master: master_pod(cluster, &seen.pods, &seen.children),
        workers: Vec::new(),
        fresh_until: reading
            .filter(|reading| reading.doubt.is_none())
            .map(|reading| after(reading.at, FRESH)),
        quiet: false,
        lockstep: cluster.lockstep.clone(),
        stopping_since: suspended_at.into_iter().chain(cluster.deleted_at).min(),
    };

    let mut listed = BTreeMap::<IpAddr, &master::Worker>::new();
    for entry in reading.iter().flat_map(|reading| reading.master.not_dead()) {
        if let Some(host) = entry.host {
            let best = listed.entry(host).or_insert(entry);
            *best = std::cmp::max_by_key(*best, entry, |entry| entry.state);
        }
    }
    let ours = seen.pods.iter().filter(|pod| pod.owner.as_ref() == Some(&cluster.uid));
    survey.workers = ours
        .map(|pod| classify(&survey, pod, pod.ip.and_then(|ip| listed.get(&ip).copied()), memory))
        .collect();
    if memory.workers.len() > survey.workers.len() {
        memory.workers.retain(|uid, _| survey.workers.iter().any(|worker| worker.pod.uid == *uid));
    }

    survey.quiet = survey.is_fresh(now)
        && reading.is_some_and(|reading| {
            reading.master.applications.is_empty() && reading.master.drivers.is_empty()
        })
        && !survey.workers.iter().any(|worker| match worker.state {
            WorkerState::Busy | WorkerState::Unknown => true,
            WorkerState::Draining => worker.fenced_busy && !worker.clear,
            _ => false,
        });
    survey.lockstep = lockstep(&survey);
    for worker in &mut survey.workers {
        let revision = worker.group.map(|group| &cluster.groups[group].revision);
        worker.outdated =
            revision != Some(&worker.pod.revision) || worker.pod.lockstep.as_ref() != Some(&survey.lockstep);
    }
    survey
}

/// The spec's image and secret once nothing would be hurt by the change, and the master's until then.
fn lockstep(survey: &Survey) -> Lockstep {
    let cluster = survey.cluster();
    let set = survey.seen.children.get(&Child::Master).filter(|set| set.owner.as_ref() == Some(&cluster.uid));
    let pod = survey.master.filter(|pod| !pod.deleting);
    let running = pod.and_then(|pod| pod.lockstep.as_ref()).or(set.and_then(|set| set.lockstep.as_ref()));
    // A master that cannot start must not hold on to settings that no worker shares, or no roll-back could cure it.
    let is_abandoned = |running| {
        let shares = |pod: &PodView| pod.is_running() && pod.lockstep.as_ref() == Some(running);
        pod.is_some_and(|pod| matches!(pod.container, Container::Stuck(_)))
            && !survey.workers.iter().any(|worker| shares(worker.pod))
    };
    match running {
        Some(running) if !survey.quiet && !survey.is_down() && !is_abandoned(running) => {
            match cluster.image_update {
                ImageUpdate::WhenIdle => running.clone(),
                ImageUpdate::Rolling => {
                    Lockstep { image: cluster.lockstep.image.clone(), auth: running.auth.clone() }
                }
            }
        }
        _ => cluster.lockstep.clone(),
    }
}

fn follow_applications(reading: &Snapshot, memory: &mut Memory, now: Timestamp) {
    let mut before = std::mem::take(&mut memory.applications);
    for application in &reading.master.applications {
        let cores = application.cores;
        let (id, kept) = match before.remove_entry(&application.id) {
            Some((id, kept)) if kept.cores == cores => (id, kept),
            _ => {
                let bare_since = (cores == 0).then_some(now);
                (application.id.clone(), ApplicationMemory { cores, bare_since, ..Default::default() })
            }
        };
        memory.applications.insert(id, kept);
    }
}

fn classify<'a>(
    survey: &Survey<'a>,
    pod: &'a PodView,
    listed: Option<&'a master::Worker>,
    memory: &mut Memory,
) -> Worker<'a> {
    let (cluster, now) = (survey.cluster(), survey.now);
    let page = survey.reading().zip(pod.ip).and_then(|(reading, ip)| reading.workers.get(&ip));
    // Pod IPs are reused, so an entry is this pod's only if the pod does not give another ID.
    let listed = listed.filter(|listed| page.is_none_or(|page| page.id == listed.id));
    let mut worker = Worker {
        pod,
        group: cluster.groups.iter().position(|group| Some(&group.name) == pod.group.as_ref()),
        state: WorkerState::Unknown,
        listed: listed.filter(|_| pod.is_running()),
        outdated: false,
        drain: survey.should_drain(pod),
        quiet_since: None,
        startup: None,
        fenced_busy: false,
        clear: false,
    };
    let before = memory.workers.get(&pod.uid).copied().unwrap_or_default();
    // Having been idle before the fence says nothing of what landed since.
    let fenced = worker.standing() == Some(Standing::Decommissioned);
    let quiet_since = Some(before.quiet_since.filter(|_| before.fenced == fenced).unwrap_or(now));
    worker.state = match (&pod.container, survey.reading().zip(worker.listed)) {
        _ if pod.deleting => WorkerState::Terminating,
        (Container::Ended(_), _) => WorkerState::Ended,
        _ if pod.node.is_none() => WorkerState::Pending,
        (_, Some((reading, entry))) => {
            let hosts_driver = reading.master.drivers.iter().any(|driver| driver.worker == entry.id);
            let working = hosts_driver || page.is_some_and(|page| !page.is_empty());
            let holds = || holds_shuffle(cluster, reading, entry, page, memory, now);
            match entry.state {
                Standing::Decommissioned => {
                    worker.fenced_busy = working || entry.cores_used > 0;
                    worker.quiet_since = quiet_since.filter(|_| page.is_some() && !working);
                    let settled = |since| entry.cores_used == 0 || elapsed(since, reading.at) >= SETTLE;
                    worker.clear = worker.quiet_since.is_some_and(settled) && !holds();
                    WorkerState::Draining
                }
                Standing::Dead | Standing::Unknown => WorkerState::Unknown,
                Standing::Alive if working || entry.cores_used > 0 => WorkerState::Busy,
                Standing::Alive if holds() => WorkerState::HoldsShuffle,
                Standing::Alive if page.is_none() && !reading.master.applications.is_empty() => {
                    WorkerState::Unknown
                }
                Standing::Alive => {
                    worker.quiet_since = quiet_since;
                    WorkerState::Idle
                }
            }
        }
        _ if pod.state == Some(WorkerState::Draining) && pod.intent.is_some() => WorkerState::Draining,
        _ if pod.has_registered() => WorkerState::Unknown,
        (Container::Stuck(_), _) if listed.is_none() => WorkerState::Stuck,
        _ => WorkerState::Starting,
    };
    worker.startup = (before.starting && worker.listed.is_some()).then(|| elapsed(pod.created, now));
    remember(&worker, before, memory, now);
    worker
}

fn remember(worker: &Worker, before: WorkerMemory, memory: &mut Memory, now: Timestamp) {
    let pod = worker.pod;
    if let Some(group) = worker.group.map(|group| &mut memory.groups[group]) {
        if let Some(took) = worker.startup {
            group.rest.take_if(|rest| !rest.holds(now));
            group.trouble.take_if(|trouble| trouble.finding.reason == Reason::WorkersFailing);
            if let Some(demand) = &mut group.demand {
                demand.started(took);
            }
        }
        if let Container::Ended(why) = &pod.container
            && worker.state == WorkerState::Ended
            && !before.end_noted
            && !pod.has_registered()
        {
            let message = format!("group {}: a worker ended before it registered ({why})", group.name);
            group.fail(Reason::WorkersFailing.because(message), now);
        }
    }
    let next = WorkerMemory {
        starting: worker.is_starting(),
        quiet_since: worker.quiet_since,
        fenced: worker.standing() == Some(Standing::Decommissioned),
        end_noted: worker.state == WorkerState::Ended,
    };
    match memory.workers.get_mut(&pod.uid) {
        Some(kept) => *kept = next,
        None => drop(memory.workers.insert(pod.uid.clone(), next)),
    }
}

/// Whether an executor that ran here may have left files which its application still wants.
fn holds_shuffle(
    cluster: &ValidCluster,
    reading: &Snapshot,
    entry: &master::Worker,
    page: Option<&worker::Page>,
    memory: &Memory,
    now: Timestamp,
) -> bool {
    let holds = |id: &String, executor: u32| {
        let wanted = |application: &ApplicationMemory| {
            application.bare_since.is_none_or(|since| elapsed(since, now) < cluster.autoscaler.shuffle_hold)
        };
        memory.applications.get(id).is_some_and(wanted)
            && !reading.drivers.get(id).is_some_and(|driver| driver.left_nothing.contains(&executor))
    };
    let by_worker =
        || page.iter().flat_map(|page| &page.finished).any(|gone| holds(&gone.application, gone.id));
    let by_master = || {
        let mut pages = reading.applications.iter();
        pages.any(|(id, page)| {
            page.removed.iter().any(|gone| gone.worker == entry.id && holds(id, gone.executor))
        })
    };
    cluster.shuffle_service() && (by_worker() || by_master())
}
