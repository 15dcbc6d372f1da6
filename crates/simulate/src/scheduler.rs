//! The replay's Spark master: jobs take cores in order of arrival and keep them until they end.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Job;
use super::setup::Setup;
use super::workers::{WorkerId, Workers};

#[derive(Default)]
struct Active {
    wanted: u32,
    held: u32,
    /// Those of them whose executors have started.
    working: u32,
    /// The core-seconds that were left at `since`.
    left: u64,
    since: u64,
    hosts: Vec<WorkerId>,
}

impl Active {
    fn end(&self) -> Option<u64> {
        (self.working > 0).then(|| self.since + self.left.div_ceil(self.working.into()))
    }
}

#[derive(Default)]
pub struct Scheduler<'a> {
    /// In order of arrival. Everywhere else a job is its index here.
    jobs: &'a [Job],
    setup: Setup,
    /// One for each job that has arrived. That of a job which has ended is empty.
    active: Vec<Active>,
    /// How many have asked for all their cores.
    asked: usize,
    short_of_cores: BTreeSet<usize>,
    /// When, and for which job, so many more cores will work.
    starting: BTreeMap<(u64, usize), u32>,
    ends: BTreeSet<(u64, usize)>,
    pub cores_used: u64,
    pub cores_unmet: u64,
    /// Jobs that have never had a core, which is what Spark calls `WAITING`.
    pub waiting: u32,
    /// The delay of each job that has ended.
    pub delays: Vec<u64>,
}

impl<'a> Scheduler<'a> {
    pub fn new(jobs: &'a [Job], setup: &Setup) -> Self {
        Self { jobs, setup: *setup, ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        self.delays.len() == self.jobs.len()
    }

    /// Ends, admits and places the jobs of the second `now`.
    pub fn step(&mut self, now: u64, workers: &mut Workers) {
        let jobs = self.jobs;
        let driver = self.setup.driver_startup.as_secs();
        let backlog = self.setup.backlog_delay.as_secs();
        let executor = self.setup.executor_startup.as_secs();
        while let Some(&(_, job)) = self.ends.first().filter(|(end, _)| *end <= now) {
            self.end(job, now, workers);
        }
        while let Some(job) = jobs.get(self.active.len()).filter(|job| job.submit <= now) {
            self.active.push(Active { left: job.core_seconds(), ..Active::default() });
            let first = job.cores.min(self.setup.worker_cores);
            self.change(self.active.len() - 1, now, |active| active.wanted = first);
            self.waiting += 1;
        }
        while let Some(job) = jobs.get(self.asked).filter(|job| job.submit + driver + backlog <= now) {
            self.change(self.asked, now, |active| {
                active.wanted = if active.wanted > 0 { job.cores } else { 0 }
            });
            self.asked += 1;
        }
        while let Some(&job) = self.short_of_cores.first().filter(|_| workers.have_room()) {
            let Active { held, wanted, hosts, .. } = &mut self.active[job];
            self.waiting -= u32::from(hosts.is_empty());
            let mut granted = 0;
            while *held + granted < *wanted
                && let Some((host, cores)) = workers.place(job, *wanted - *held - granted)
            {
                hosts.push(host);
                granted += cores;
            }
            self.change(job, now, |active| active.held += granted);
            *self.starting.entry((now.max(jobs[job].submit + driver) + executor, job)).or_default() +=
                granted;
        }
        while let Some(due) = self.starting.first_entry().filter(|due| due.key().0 <= now) {
            let ((_, job), cores) = due.remove_entry();
            self.change(job, now, |active| active.working += cores);
        }
    }

    /// Takes cores from a job. It keeps its progress, which flatters the policies that do this.
    pub fn evict(&mut self, job: usize, cores: u32, now: u64) {
        self.change(job, now, |active| active.held -= cores);
    }

    fn change(&mut self, job: usize, now: u64, edit: impl FnOnce(&mut Active)) {
        let active = &mut self.active[job];
        if let Some(end) = active.end() {
            self.ends.remove(&(end, job));
        }
        active.left = active.left.saturating_sub(u64::from(active.working) * (now - active.since));
        active.since = now;
        self.cores_used -= u64::from(active.held);
        self.cores_unmet -= u64::from(active.wanted - active.held);
        edit(active);
        active.working = active.working.min(active.held);
        self.cores_used += u64::from(active.held);
        self.cores_unmet += u64::from(active.wanted - active.held);
        self.ends.extend(active.end().map(|end| (end, job)));
        if active.held < active.wanted {
            self.short_of_cores.insert(job);
        } else {
            self.short_of_cores.remove(&job);
        }
    }

    fn end(&mut self, job: usize, now: u64, workers: &mut Workers) {
        for host in &self.active[job].hosts {
            workers.release(*host, job, now);
        }
        self.change(job, now, |active| *active = Active::default());
        let Job { submit, duration, .. } = self.jobs[job];
        self.delays.push(now - submit - u64::from(duration));
    }
}
