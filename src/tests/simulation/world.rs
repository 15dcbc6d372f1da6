//! One seed's world: everything but the operator.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use fastrand::Rng;
use jiff::Timestamp;

use tidepool_testkit::model::Spark;

use super::chaos::Temper;
use super::gateway::Gateway;
use super::jobs::Jobs;
use super::kube::Kube;
use super::promises::{Maximum, Permit};

/// All times are in milliseconds.
pub const SECOND: u64 = 1000;
const START: u64 = 1_800_000_000 * SECOND;
pub const TICK: u64 = 100;

pub struct World {
    pub rng: Rng,
    pub now: u64,
    pub temper: Temper,
    pub kube: Kube,
    pub jobs: Jobs,
    /// By cluster, as are all lists that are indexed with `c`.
    pub sparks: Vec<Spark>,
    pub gateways: Vec<Gateway>,
    /// When a crashed master's container is back.
    pub master_returns: Vec<Option<u64>>,
    /// Until when a master answers with nothing useful.
    pub master_deaf_until: Vec<u64>,
    /// Fences that are still on their way, with their time of arrival.
    pub late_fences: Vec<(u64, usize, IpAddr)>,
    /// How many operators have crashed, and when the next one starts.
    pub crashes: u32,
    pub operator_returns: u64,
    /// Requests that have left the operator, and not yet landed.
    pub in_flight: u32,
    /// The operator freezes after this many more looks at its clock, in a round of this cluster.
    pub freeze: Option<(u32, usize)>,
    pub maxima: Vec<Maximum>,
    pub permits: Vec<Permit>,
    /// The applications that an edit must not strand, each with its cluster.
    pub covered: BTreeSet<(usize, String)>,
    pub last_write: u64,
    pub broken: Option<String>,
    pub tally: BTreeMap<&'static str, u64>,
    story: Option<Vec<String>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let clusters = rng.usize(1..=3);
        let mut spark = Spark::default();
        spark.launch_ms = rng.u64(0..2 * SECOND);
        let temper = Temper::random(&mut rng);
        let mut world = Self {
            now: START,
            temper,
            kube: Kube::new(clusters, temper.has_connect, seed % 8 == 7),
            gateways: (0..clusters).map(|_| Gateway::default()).collect(),
            jobs: Jobs::default(),
            sparks: vec![spark; clusters],
            master_returns: vec![None; clusters],
            master_deaf_until: vec![0; clusters],
            late_fences: Vec::new(),
            crashes: 0,
            operator_returns: START,
            in_flight: 0,
            freeze: None,
            maxima: Vec::new(),
            permits: Vec::new(),
            covered: BTreeSet::new(),
            last_write: START,
            broken: None,
            tally: BTreeMap::new(),
            story: None,
            rng,
        };
        world.populate();
        world
    }

    pub fn traced(self) -> Self {
        Self { story: Some(Vec::new()), ..self }
    }

    pub fn is_sound_before(&self, time: u64) -> bool {
        self.now < time && self.broken.is_none()
    }

    pub fn advance(&mut self, span: u64) {
        self.now += span;
        self.sparks.iter_mut().for_each(|spark| spark.now = self.now);
        self.run_kubernetes();
        self.run_spark();
        self.run_gateways();
        self.stir();
        self.kube.watches.deliver(self.now);
    }

    fn run_spark(&mut self) {
        let now = self.now;
        for (_, c, host) in self.late_fences.extract_if(.., |(at, ..)| *at <= now).collect::<Vec<_>>() {
            self.fence_arrives(c, host);
        }
        for c in 0..self.sparks.len() {
            if self.master_returns[c].take_if(|at| *at <= now).is_some() {
                self.sparks[c].start_master(true);
            }
            self.sparks[c].tick();
            if self.temper.is_calm {
                self.sparks[c].settle();
            } else if self.rng.f32() < 0.3 {
                self.sparks[c].step();
            }
        }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_millisecond(self.now as i64).expect("a time in this century")
    }

    pub fn chance(&mut self, probability: f32) -> bool {
        self.rng.f32() < probability
    }

    /// A moment between `least` and `most` milliseconds from now.
    pub fn within(&mut self, least: u64, most: u64) -> u64 {
        self.now + self.rng.u64(least..=most)
    }

    /// Counts something that happened, and tells of it if the story is being kept.
    pub fn note(&mut self, what: &'static str, detail: impl FnOnce() -> String) {
        *self.tally.entry(what).or_default() += 1;
        if let Some(story) = &mut self.story {
            story.push(format!("{:7.1} {what} {}", (self.now - START) as f64 / 1000.0, detail()));
        }
    }

    pub fn fail(&mut self, why: String) {
        self.note("BROKEN", || why.clone());
        self.broken.get_or_insert(why);
    }

    pub fn story(&self) -> String {
        self.story.as_deref().unwrap_or_default().join("\n")
    }
}
