//! What goes wrong, and how often anything happens.

use std::time::Duration;

use fastrand::Rng;
use kube::ResourceExt;
use serde_json::json;
use tidepool_api::names;

use super::kube::Node;
use super::promises::Scope;
use super::watches::ROOM;
use super::world::{SECOND, TICK, World};

/// Also the queues' `reclaimTimeout`.
pub const DRAIN_TIMEOUT: u64 = 20 * SECOND;
/// The first clusters share a queue with a limit.
pub const LIMITED_CLUSTERS: usize = 2;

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
    "restart",
    "earlier shape created",
    "master goes back",
    "served in spite of a typo",
    "served by an earlier shape",
    "served with a GPU",
    "served by profile",
    "served at a barrier",
    "named for failing executors",
    "named as unreadable",
    "files handed on",
    "driver retried",
    "driver withdrawn",
    "driver evicted",
    "driver stopped",
    "run scheduled",
    "Application deleted",
    "node lost",
    "driver lost with its node",
    "lost pod abandoned",
    "stopped for a lost master",
    "stopped for a drain",
    "stopped for its cluster",
    "stopped for a timeout",
    "drain held",
    "stream restarted",
    "waits for its predecessor",
    "oversized driver passed",
    "mended schedule runs",
    "server woken",
    "call answered",
    "server put to sleep",
    "master put to sleep",
    "driver wakes its master",
    "shared job ends",
];

/// The character of one seed. Each fault is absent from many seeds, so that it hides no other.
#[derive(Clone, Copy, Default)]
pub struct Temper {
    pub is_calm: bool,
    pub max_pending: u32,
    pub queue_limit: u32,
    pub reclaims_busy: bool,
    pub has_agents: bool,
    pub has_connect: bool,
    /// Chances for each write, poll, fence or change of a pod.
    pub lost_writes: f32,
    pub lost_polls: f32,
    pub ambushes: f32,
    pub slowness: f32,
    crashes: f32,
    freezes: f32,
    /// Events for each second.
    work: f32,
    jobs: f32,
    edits: f32,
    drains: f32,
    watch_faults: f32,
    spark_faults: f32,
    node_faults: f32,
    calls: f32,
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
            node_faults: sometimes(0.06),
            jobs: sometimes(0.6),
            calls: 0.02 + sometimes(0.2),
            work: 0.2 + sometimes(1.5),
            is_calm: false,
            max_pending: rng.u32(0..4),
            queue_limit: rng.u32(12..24),
            reclaims_busy: rng.bool(),
            has_agents: rng.bool(),
            has_connect: rng.u32(0..4) == 0,
        }
    }
}

impl World {
    pub fn populate(&mut self) {
        for node in 0..3 {
            self.kube.put_node(&format!("n{node}"), Node::with_cores(4 * self.rng.u32(1..=4)));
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

    /// Called ten times a second.
    pub fn stir(&mut self) {
        let Temper { work, jobs, edits, drains, watch_faults, spark_faults, node_faults, calls, .. } =
            self.temper;
        let [calls, jobs] = if self.is_lull() { [0.0; 2] } else { [calls, jobs] };
        let events: [(f32, Event); 8] = [
            (node_faults, Self::spoil_node),
            (calls, Self::call_connect),
            (jobs, Self::touch_job),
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
            self.cordon(&name, !self.kube.nodes[&name].is_cordoned);
        }
    }

    fn cordon(&mut self, node: &str, is_cordoned: bool) {
        self.note("cordon", || format!("{node} {is_cordoned}"));
        self.kube.put_node(node, Node { is_cordoned, ..self.kube.nodes[node] });
        self.permit(Scope::Node(node.to_owned()), is_cordoned);
    }

    fn spoil_watches(&mut self, _: usize) {
        if self.chance(0.3) {
            self.note("watches relist", String::new);
            return self.kube.watches.compact();
        }
        let feeds = [
            "pods",
            "pods",
            "pods",
            "pods",
            "applications",
            "applications",
            "clusters",
            "statefulsets",
            "services",
            ROOM,
            "nodes",
        ];
        let (feed, until, now) =
            (feeds[self.rng.usize(..feeds.len())], self.within(200, 15 * SECOND), self.now);
        if *self.kube.watches.stalled_until(feed) + SECOND < now {
            *self.kube.watches.stalled_until(feed) = until;
            self.note("watch stalls", || format!("{feed}, for {} ms", until - now));
        }
    }

    fn crash_master(&mut self, c: usize) {
        if self.kube.pods_of(c).any(|pod| pod.is_master() && pod.life.is_up()) {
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

    /// The faults stop, bad edits that leave nothing to fall back on are rolled back, and there is room for everything.
    pub fn calm_down(&mut self) {
        self.note("the faults stop", String::new);
        let Temper { max_pending, queue_limit, reclaims_busy, has_agents, .. } = self.temper;
        self.temper = Temper {
            is_calm: true,
            max_pending,
            queue_limit,
            reclaims_busy,
            has_agents,
            ..Temper::default()
        };
        self.freeze = None;
        self.calm_jobs();
        self.kube.put_node("spare", Node::with_cores(200));
        (0..self.sparks.len()).for_each(|c| self.roll_back(c, true));
    }
}
