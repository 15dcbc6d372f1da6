//! What people do, and what goes wrong.

use std::time::Duration;

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{from_value, json};
use tidepool_testkit::model::{App, Phase};

use super::kube::NAMESPACE;
use super::promises::Scope;
use super::watches::ROOM;
use super::world::{SECOND, TICK, World};
use crate::api::cluster::{Cluster, ClusterSpec, ImageUpdate, Policy, WorkerGroup};
use crate::api::names;

/// Also the queues' `reclaimTimeout`.
pub const DRAIN_TIMEOUT: u64 = 20 * SECOND;
/// The first clusters share a queue with a limit.
pub const LIMITED_CLUSTERS: usize = 2;
const TYPO: char = 'x';
const FORBIDDEN_SETTING: &str = "spark.ui.reverseProxy";

/// Something that happens to the cluster with this index.
type Event = fn(&mut World, usize);

/// A run of seeds in which one of these never happens is too tame to mean anything.
pub const MUST_HAPPEN: &[&str] = &[
    "operator crashes",
    "operator freezes",
    "watch stalls",
    "watches relist",
    "request lost",
    "reply lost",
    "request throttled",
    "master crashes",
    "pod deleted by hand",
    "spec edited",
    "Cluster released",
    "race lost",
    "replacement created",
    "stale action skipped",
    "drain timed out",
];

/// The character of one seed. Each fault is absent from many seeds, so that it hides no other.
#[derive(Clone, Copy, Default)]
pub struct Temper {
    pub is_calm: bool,
    pub max_pending: u32,
    pub queue_limit: u32,
    pub reclaims_busy: bool,
    /// Chances for each write, poll, fence or change of a pod.
    pub lost_writes: f32,
    pub lost_polls: f32,
    pub ambushes: f32,
    pub slowness: f32,
    crashes: f32,
    freezes: f32,
    /// Events for each second.
    work: f32,
    edits: f32,
    drains: f32,
    watch_faults: f32,
    spark_faults: f32,
}

impl Temper {
    pub fn random(rng: &mut Rng) -> Self {
        let mut sometimes = |most: f32| if rng.bool() { rng.f32() * most } else { 0.0 };
        Self {
            lost_writes: sometimes(0.15),
            lost_polls: sometimes(0.1),
            ambushes: sometimes(0.5),
            slowness: sometimes(0.3),
            crashes: sometimes(0.05),
            freezes: sometimes(0.3),
            edits: sometimes(0.2),
            drains: sometimes(0.1),
            watch_faults: sometimes(0.4),
            spark_faults: sometimes(0.15),
            work: 0.2 + sometimes(1.5),
            is_calm: false,
            max_pending: rng.u32(0..4),
            queue_limit: rng.u32(12..24),
            reclaims_busy: rng.bool(),
        }
    }
}

impl World {
    pub fn populate(&mut self) {
        for node in 0..3 {
            self.kube.put_node(&format!("n{node}"), 4 * self.rng.u32(1..=4), false);
        }
        let reclaim = if self.temper.reclaims_busy { "Drain" } else { "Idle" };
        let queues = json!({
            "team": {"limit": {"cpu": self.temper.queue_limit.to_string()}, "guarantee": {"cpu": "6"}},
            "q0": {"parent": "team", "guarantee": {"cpu": "6"}, "reclaim": reclaim, "reclaimTimeout": format!("{DRAIN_TIMEOUT}ms")},
            "q1": {"parent": "team", "weight": 2},
        });
        for (name, spec) in queues.as_object().into_iter().flatten() {
            self.kube.put_queue(name, spec, &json!({}));
        }
        (0..self.sparks.len()).for_each(|c| self.create_cluster(c));
    }

    fn random_group(&mut self, name: &str) -> WorkerGroup {
        let (min, max) = (self.rng.u32(0..=1), self.rng.u32(1..=6));
        from_value(
            json!({"name": name, "min": min, "max": max, "cores": 2, "memory": "2Gi", "startTimeout": "20s"}),
        )
        .expect("a group")
    }

    fn create_cluster(&mut self, c: usize) {
        let spec = json!({
            "image": "one",
            "queue": if c < LIMITED_CLUSTERS { format!("q{c}") } else { "default".into() },
            "drainTimeout": format!("{DRAIN_TIMEOUT}ms"),
            "master": {"storage": self.rng.bool().then(|| json!({"size": "1Gi"}))},
            "workerGroups": [self.random_group("a")],
            // Longer than a run, so that a lost shuffle file is always the operator's fault.
            "autoscaler": {"window": format!("{}s", self.rng.u32(1..8)), "shuffleHold": "10h"},
        });
        let mut cluster = Cluster::new(&format!("c{c}"), from_value(spec).expect("a spec"));
        cluster.metadata.namespace = Some(NAMESPACE.into());
        cluster.metadata.uid = Some(format!("cluster-{}", self.kube.watches.next_version()));
        self.note("Cluster created", || format!("c{c}"));
        self.save(c, cluster);
    }

    fn save(&mut self, c: usize, mut cluster: Cluster) {
        *cluster.metadata.generation.get_or_insert(0) += 1;
        self.permit(Scope::Cluster(c), cluster.spec.suspend || cluster.metadata.deletion_timestamp.is_some());
        self.note_maxima(&cluster);
        self.kube.put_cluster(c, cluster);
    }

    /// Called ten times a second.
    pub fn stir(&mut self) {
        let Temper { work, edits, drains, watch_faults, spark_faults, .. } = self.temper;
        let events: [(f32, Event); 5] = [
            (work, Self::work),
            (edits, Self::edit),
            (drains, Self::drain),
            (watch_faults, Self::spoil_watches),
            (spark_faults, Self::spoil_spark),
        ];
        for (rate, event) in events {
            if self.chance(rate / 10.0) {
                let c = self.rng.usize(..self.sparks.len());
                event(self, c);
            }
        }
    }

    /// Faults gather where they can hurt, as after a write. Says how late the reply is.
    pub fn strike_after_request(&mut self, wrote: bool) -> Duration {
        if wrote && self.chance(self.temper.crashes) {
            self.note("operator crashes", String::new);
            (self.crashes, self.operator_returns, self.freeze) =
                (self.crashes + 1, self.within(0, 5000), None);
        } else if self.chance(self.temper.work / 50.0) {
            let c = self.rng.usize(..self.sparks.len());
            self.work(c);
        }
        let is_late = !self.temper.is_calm && self.chance(0.2);
        Duration::from_millis(if is_late { self.rng.u64(1..400) } else { 0 })
    }

    /// The operator has seen a fenced worker empty, and will soon delete it.
    pub fn strike_before_delete(&mut self, c: usize) {
        if self.chance(self.temper.freezes) {
            self.freeze = Some((self.rng.u32(..3), c));
        }
    }

    /// The world goes on while the operator stands still.
    pub fn perhaps_freeze(&mut self) {
        let c = match self.freeze.take() {
            Some((0, c)) => c,
            Some((looks, c)) => return self.freeze = Some((looks - 1, c)),
            None if self.chance(self.temper.freezes / 100.0) => self.rng.usize(..self.sparks.len()),
            None => return,
        };
        self.note("operator freezes", String::new);
        // What freezes the operator is often trouble on a node, which takes a master with it.
        if self.rng.bool() {
            self.crash_master(c);
        }
        let until = self.within(SECOND, 25 * SECOND);
        while self.is_sound_before(until) {
            self.advance(TICK);
        }
    }

    pub fn random_application(&mut self) -> App {
        let (executors, cores) = (self.rng.u32(1..=4), self.rng.u32(1..=2));
        let app = match self.rng.u32(0..20) {
            0 => App { tasks: self.rng.bool().then_some(executors * 2), ..App::uncapped(cores) },
            1 => App::capped(1, cores).memory_mb(9000),
            2 => App { executor_cores: None, ..App::capped(executors, cores) },
            3 => App { tasks: None, ..App::capped(executors, cores) },
            4..12 => App::capped(executors, cores),
            _ => App::dynamic(executors, cores),
        };
        App { shuffles: self.rng.bool(), ..app }
    }

    fn work(&mut self, c: usize) {
        let spark = &self.sparks[c];
        if spark.phase != Phase::Alive {
            return;
        }
        let live: Vec<_> = spark.applications.iter().filter(|app| app.is_live()).collect();
        let crowded = live.len() >= 3;
        let app = self.rng.choice(live).map(|app| (app.id.clone(), app.asks.executor_limit.is_some()));
        let driver = self.rng.choice(&spark.drivers).map(|driver| driver.id.clone());
        let fenced = self.rng.choice(&spark.fenced).cloned();
        let what = match (self.rng.u32(0..12), app, driver, fenced) {
            (0..2, Some((id, true)), ..) => {
                let limit = self.rng.u32(0..5);
                self.sparks[c].set_executor_limit(&id, limit);
                format!("{id} wants {limit} executors")
            }
            (roll, Some((id, _)), ..) if roll < 6 || (crowded && roll < 9) => {
                self.sparks[c].finish(&id);
                format!("{id} ends")
            }
            (9.., _, Some(id), _) => {
                self.sparks[c].finish_driver(&id);
                format!("{id} ends")
            }
            (10, .., Some(id)) => {
                self.sparks[c].migrate(&id);
                format!("the executors on {id} have moved their blocks")
            }
            (11, ..) => self.sparks[c].submit_driver(1, 512),
            _ => {
                let app = self.random_application();
                format!("{} {app:?}", self.sparks[c].submit(app.clone()))
            }
        };
        self.note("work", || format!("c{c} {what}"));
    }

    fn edit(&mut self, c: usize) {
        let Some(mut cluster) = self.kube.clusters[c].clone() else { return self.create_cluster(c) };
        if self.chance(0.06) {
            let now = jiff::Timestamp::from_second(self.time().as_second()).expect("a valid time");
            cluster.metadata.deletion_timestamp.get_or_insert(Time(now));
            self.note("Cluster deleted", || format!("c{c}"));
        } else {
            self.edit_spec(&mut cluster.spec);
            self.note("spec edited", || format!("c{c} {}", json!(cluster.spec)));
        }
        self.save(c, cluster);
    }

    fn edit_spec(&mut self, spec: &mut ClusterSpec) {
        let ClusterSpec { worker_groups: groups, autoscaler, spark_conf, .. } = spec;
        match self.rng.u32(0..16) {
            _ if spark_conf.remove(FORBIDDEN_SETTING).is_some() => {}
            0..3 => groups[0] = self.random_group("a"),
            3 => groups[0].cores = 6 - groups[0].cores,
            4 if groups.len() == 1 && autoscaler.policy == Policy::Demand => {
                groups.push(self.random_group("b"))
            }
            4 => groups.truncate(1),
            5 => spec.image = ["one", "two", "missing"][self.rng.usize(..3)].into(),
            6 => {
                spec.image_update = if self.rng.bool() { ImageUpdate::Rolling } else { ImageUpdate::WhenIdle }
            }
            7 => drop(spark_conf.insert("spark.some.setting".into(), self.rng.u8(..).into())),
            8 => drop(spark_conf.insert(FORBIDDEN_SETTING.into(), false.into())),
            9 => spec.suspend ^= true,
            10 => autoscaler.paused ^= true,
            11 => autoscaler.min_free_workers ^= 1,
            12 if groups.len() == 1 && autoscaler.policy == Policy::Demand => {
                autoscaler.policy = Policy::Step
            }
            14 if spec.queue.ends_with(TYPO) => drop(spec.queue.pop()),
            14 => spec.queue.push(TYPO),
            15 => {
                spec.master.storage = spec.master.storage.take().xor(from_value(json!({"size": "1Gi"})).ok())
            }
            _ => (autoscaler.policy, spec.suspend) = (Policy::Demand, false),
        }
    }

    fn random_pod(&mut self, c: usize) -> Option<String> {
        let pods: Vec<_> = self.kube.pods_of(c).filter(|pod| !pod.view.deleting).collect();
        self.rng.choice(pods).map(|pod| pod.view.name.clone())
    }

    fn drain(&mut self, c: usize) {
        if let Some(name) = self.random_pod(c).filter(|_| self.rng.bool()) {
            self.kube.edit_pod(&name, |pod| {
                if pod.annotations_mut().remove(names::DRAIN).is_none() {
                    pod.annotations_mut().insert(names::DRAIN.into(), "true".into());
                }
            });
            let view = self.kube.pods[&name].view.clone();
            self.note("drain annotation", || format!("{name} {}", view.drain));
            self.permit(Scope::Pod(view.uid), view.drain);
        } else {
            let name = format!("n{}", self.rng.u32(0..3));
            self.cordon(&name, !self.kube.nodes[&name].1);
        }
    }

    fn cordon(&mut self, node: &str, is_cordoned: bool) {
        self.note("cordon", || format!("{node} {is_cordoned}"));
        self.kube.put_node(node, self.kube.nodes[node].0, is_cordoned);
        self.permit(Scope::Node(node.to_owned()), is_cordoned);
    }

    fn spoil_watches(&mut self, _: usize) {
        if self.chance(0.3) {
            self.note("watches relist", String::new);
            return self.kube.watches.compact();
        }
        let feeds = ["pods", "pods", "pods", "pods", "clusters", "statefulsets", "services", ROOM, "nodes"];
        let (feed, until, now) =
            (feeds[self.rng.usize(..feeds.len())], self.within(200, 15 * SECOND), self.now);
        if *self.kube.watches.stalled_until(feed) + SECOND < now {
            *self.kube.watches.stalled_until(feed) = until;
            self.note("watch stalls", || format!("{feed}, for {} ms", until - now));
        }
    }

    fn crash_master(&mut self, c: usize) {
        if self.kube.pods_of(c).any(|pod| !pod.is_worker() && pod.life.is_up()) {
            self.note("master crashes", || format!("c{c}"));
            self.sparks[c].stop_master();
            self.master_returns[c] = Some(self.within(5100, 9000));
        }
    }

    fn spoil_spark(&mut self, c: usize) {
        match (self.rng.u32(0..5), self.random_pod(c)) {
            (0, _) => self.crash_master(c),
            (1, _) => {
                self.master_deaf_until[c] = self.within(SECOND, 20 * SECOND);
                self.note("master is deaf", || format!("c{c}"));
            }
            (2, Some(name)) if self.kube.pods[&name].is_worker() => {
                self.note("worker dies", || name.clone());
                self.end_pod(&name);
            }
            (_, Some(name)) => {
                self.note("pod deleted by hand", || name.clone());
                self.delete_pod(&name);
            }
            _ => {}
        }
    }

    /// The faults stop, bad edits are rolled back, and there is room for everything.
    pub fn calm_down(&mut self) {
        self.note("the faults stop", String::new);
        let Temper { max_pending, queue_limit, reclaims_busy, .. } = self.temper;
        self.temper = Temper { is_calm: true, max_pending, queue_limit, reclaims_busy, ..Temper::default() };
        self.freeze = None;
        self.kube.put_node("spare", 200, false);
        for c in 0..self.sparks.len() {
            let Some(mut cluster) = self.kube.clusters[c].clone() else { continue };
            let before = cluster.spec.clone();
            cluster.spec.spark_conf.remove(FORBIDDEN_SETTING);
            cluster.spec.autoscaler.paused = false;
            cluster.spec.queue.retain(|letter| letter != TYPO);
            cluster.spec.image = cluster.spec.image.replace("missing", "one");
            if cluster.spec != before {
                self.save(c, cluster);
            }
        }
    }
}
