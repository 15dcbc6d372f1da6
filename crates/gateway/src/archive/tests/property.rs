//! The archive's promises, over any order of writes, notes, restarts and changes of size.
//!
//! The archive is the real one, on a real folder. Only its clock and the size of its disk are the test's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::Index;
use tidepool_common::lock;
use tidepool_common::time::elapsed;
use tidepool_wire::Id;
use tidepool_wire::runs::{Census, End, Run, driver, events};

use super::{HOUR, id, options};
use crate::archive::index::{RUN_OVERHEAD, STREAM_OVERHEAD};
use crate::archive::place::Environment;
use crate::archive::room::Disk;
use crate::archive::{Archive, Options};

const RETENTION: Duration = Duration::from_hours(10);
const KIB: u64 = 1 << 10;

#[derive(Clone, Debug)]
enum Step {
    /// A job starts. One without a driver that we ship never says that it has ended.
    Start {
        has_driver: bool,
    },
    Write {
        job: Index,
        kib: u64,
    },
    End {
        job: Index,
    },
    /// A job sends a note with a size and a time of its own invention, for itself or for a new run.
    BadNote {
        job: Option<Index>,
    },
    /// Time passes, in which either the agents or only the operator say what runs.
    Wait {
        time: Duration,
        agents_work: bool,
    },
    /// The gateway is away for a time, and comes back with this size in its arguments.
    Restart {
        away: Duration,
        size: u64,
    },
    GrowDisk {
        bytes: u64,
    },
    /// Another pod takes so many percent of the disk.
    Neighbour {
        percent: u64,
    },
}

fn size() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 200 * KIB..2000 * KIB, 1 => Just(1 << 40)]
}

fn step() -> impl Strategy<Value = Step> {
    let time = || prop_oneof![1..200u64, 3600..8 * 3600u64].prop_map(Duration::from_secs);
    prop_oneof![
        4 => any::<bool>().prop_map(|has_driver| Step::Start { has_driver }),
        6 => (any::<Index>(), 1..200u64).prop_map(|(job, kib)| Step::Write { job, kib }),
        4 => any::<Index>().prop_map(|job| Step::End { job }),
        1 => any::<Option<Index>>().prop_map(|job| Step::BadNote { job }),
        4 => (time(), any::<bool>()).prop_map(|(time, agents_work)| Step::Wait { time, agents_work }),
        2 => (time(), size()).prop_map(|(away, size)| Step::Restart { away, size }),
        1 => (0..1000 * KIB).prop_map(|bytes| Step::GrowDisk { bytes }),
        1 => prop_oneof![0..100u64, Just(100)].prop_map(|percent| Step::Neighbour { percent }),
    ]
}

#[derive(Clone, Copy)]
struct Machine {
    now: Timestamp,
    capacity: u64,
    neighbours_bytes: u64,
}

fn bytes_under(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| bytes_under(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}

impl Environment for Mutex<Machine> {
    fn now(&self) -> Timestamp {
        lock(self).now
    }

    fn disk(&self, folder: &Path) -> anyhow::Result<Disk> {
        let Machine { capacity, neighbours_bytes, .. } = *lock(self);
        Ok(Disk { capacity, free: capacity.saturating_sub(neighbours_bytes + bytes_under(folder)) })
    }
}

/// What is true of a job, whatever the archive thinks.
#[derive(Debug)]
struct Job {
    driver: Option<Id>,
    application: Id,
    is_running: bool,
    last_note: Timestamp,
    /// The length of each stream that has been written, by its run.
    lengths: BTreeMap<Id, u64>,
}

impl Job {
    fn runs(&self) -> impl Iterator<Item = &Id> {
        [&self.application].into_iter().chain(&self.driver)
    }

    fn stream(&self, run: &Id) -> Id {
        if *run == self.application { events() } else { driver() }
    }

    fn footprint(&self) -> u64 {
        let streams: u64 = self.lengths.values().map(|length| length + STREAM_OVERHEAD).sum();
        streams + self.runs().count() as u64 * RUN_OVERHEAD
    }

    /// Sends the notes that its agents would.
    async fn note(&mut self, archive: &Archive, now: Timestamp) {
        self.last_note = now;
        let has_end = !self.is_running && self.driver.is_some();
        let end = has_end.then(|| End { exit_code: Some(0), message: String::new() });
        let application = Run::new(self.application.clone(), now);
        archive
            .upsert_run(Run { driver: self.driver.clone(), end: end.clone(), ..application })
            .await
            .unwrap();
        if let Some(driver) = &self.driver {
            let applications = [self.application.clone()].into();
            archive.upsert_run(Run { applications, end, ..Run::new(driver.clone(), now) }).await.unwrap();
        }
    }

    /// Whether the archive has all of it. It fails if the archive has only a part.
    async fn is_kept(&self, archive: &Archive) -> bool {
        let mut parts = BTreeSet::new();
        for run in self.runs() {
            parts.insert(archive.find(run).await.unwrap().is_some());
        }
        for (run, length) in &self.lengths {
            parts.insert(archive.range(run, &self.stream(run)).await.unwrap() == (0..*length));
        }
        assert_eq!(parts.len(), 1, "only a part is kept of {self:?}");
        parts.contains(&true)
    }
}

struct World {
    root: tempfile::TempDir,
    machine: Arc<Mutex<Machine>>,
    archive: Archive,
    /// The largest size that has been asked for, since a claim does not shrink.
    claim: u64,
    /// Those that the archive has.
    jobs: Vec<Job>,
    started: usize,
}

fn start_archive(root: &Path, machine: &Arc<Mutex<Machine>>, size: u64) -> Archive {
    let retention_seconds = RETENTION.as_secs();
    let options = Options { size: Some(size), retention_seconds, most_bytes: 1 << 30, ..options(root) };
    Archive::in_environment(options, machine.clone())
}

fn running<'a>(jobs: &'a mut [Job], index: &Index) -> Option<&'a mut Job> {
    let count = jobs.iter().filter(|job| job.is_running).count();
    jobs.iter_mut().filter(|job| job.is_running).nth(index.index(count.max(1)))
}

impl World {
    async fn new(size: u64, capacity: u64) -> Self {
        let root = tempfile::tempdir().unwrap();
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let machine = Arc::new(Mutex::new(Machine { now, capacity, neighbours_bytes: 0 }));
        let archive = start_archive(root.path(), &machine, size);
        archive.tidy().await;
        Self { root, machine, archive, claim: size, jobs: Vec::new(), started: 0 }
    }

    fn add_job(&mut self, has_driver: bool, is_running: bool) -> usize {
        self.started += 1;
        self.jobs.push(Job {
            driver: has_driver.then(|| id(&format!("job-{}", self.started))),
            application: id(&format!("app-{}", self.started)),
            is_running,
            last_note: self.machine.now(),
            lengths: BTreeMap::new(),
        });
        self.jobs.len() - 1
    }

    async fn take(&mut self, step: Step) {
        let now = self.machine.now();
        match step {
            Step::Start { has_driver } => {
                let new = self.add_job(has_driver, true);
                self.jobs[new].note(&self.archive, now).await;
            }
            Step::Write { job, kib } => {
                let Some(job) = running(&mut self.jobs, &job) else { return };
                let run = job.driver.clone().filter(|_| kib % 2 == 0).unwrap_or(job.application.clone());
                let stream = job.stream(&run);
                let length = job.lengths.entry(run.clone()).or_default();
                let bytes = vec![b'x'; (kib * KIB) as usize];
                *length = self.archive.append(&run, &stream, *length, bytes.into()).await.unwrap().unwrap();
            }
            Step::End { job } => {
                let Some(job) = running(&mut self.jobs, &job) else { return };
                job.is_running = false;
                job.note(&self.archive, now).await;
            }
            Step::BadNote { job } => {
                let at = match job {
                    Some(job) if !self.jobs.is_empty() => job.index(self.jobs.len()),
                    _ => self.add_job(false, false),
                };
                self.jobs[at].last_note = now;
                let note = Run::new(self.jobs[at].application.clone(), now + 9000 * HOUR);
                self.archive.upsert_run(Run { bytes: 1 << 40, streams: u32::MAX, ..note }).await.unwrap();
            }
            Step::Wait { time, agents_work } => {
                lock(&self.machine).now += time;
                let running = self.jobs.iter_mut().filter(|job| job.is_running);
                if agents_work {
                    for job in running {
                        job.note(&self.archive, now + time).await;
                    }
                } else {
                    let running = running.flat_map(|job| Vec::from_iter(job.runs().cloned())).collect();
                    self.archive.receive_census(Census { running: Some(running), ..Census::default() });
                }
            }
            Step::Restart { away, size } => {
                lock(&self.machine).now += away;
                self.claim = self.claim.max(size);
                self.archive = start_archive(self.root.path(), &self.machine, size);
            }
            Step::GrowDisk { bytes } => lock(&self.machine).capacity += bytes,
            Step::Neighbour { percent } => {
                let machine = &mut *lock(&self.machine);
                machine.neighbours_bytes = machine.capacity * percent / 100;
            }
        }
    }

    /// There is room while the archive is within nine tenths of its volume, unless the disk is nearly full and the
    /// archive is what fills most of it.
    fn has_room(&self) -> bool {
        let disk = self.machine.disk(self.root.path()).unwrap();
        let size = self.claim.min(disk.capacity);
        let used: u64 = self.jobs.iter().map(Job::footprint).sum();
        let fills_the_disk = disk.free < size / 10 && used > disk.capacity / 2;
        used <= size - size / 10 && !fills_the_disk
    }

    /// Tidies as the gateway does every few seconds, and checks what went.
    async fn tidy(&mut self) {
        let had_room = self.has_room();
        self.archive.tidy().await;
        let now = self.machine.now();
        for job in std::mem::take(&mut self.jobs) {
            if job.is_kept(&self.archive).await {
                self.jobs.push(job);
                continue;
            }
            assert!(!job.is_running, "it runs, and was deleted: {job:?}");
            let has_expired = elapsed(job.last_note, now) >= RETENTION;
            assert!(has_expired || !had_room, "it was deleted early, though there was room: {job:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, max_shrink_iters: 200, ..tidepool_testkit::seeded() })]

    #[test]
    fn nothing_goes_before_its_retention_while_there_is_room_and_nothing_that_runs_goes_at_all(
        size in size(),
        capacity in prop_oneof![300 * KIB..2000 * KIB, Just(50_000 * KIB)],
        steps in prop::collection::vec(step(), 10..60),
    ) {
        tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
            let mut world = World::new(size, capacity).await;
            for step in steps {
                world.take(step).await;
                world.tidy().await;
            }

            // An archive that deleted nothing would keep both promises, so whatever has ended must go in the end.
            world.take(Step::Wait { time: RETENTION, agents_work: false }).await;
            world.tidy().await;
            assert!(world.jobs.iter().all(|job| job.is_running), "{:?}", world.jobs);
        });
    }
}
