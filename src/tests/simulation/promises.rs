//! What must hold, judged from what really runs and what people really asked, not from the operator's view.

use tidepool_api::cluster::{Cluster, Policy};
use tidepool_api::reason::Cause;
use tidepool_client::pods::{Intent, PodView, Role};
use tidepool_testkit::model::{Application, WorkerState};

use super::chaos::{DRAIN_TIMEOUT, LIMITED_CLUSTERS};
use super::kube::Pod;
use super::world::{SECOND, World};
use crate::cluster::desired::Desired;

pub const LOST_WORK: &str = "work was lost";
/// How long the operator may not know that a cordon was lifted: a stalled watch, and then a freeze.
const NODES_LAG: u64 = 60 * SECOND;
/// Nothing can fence a master, so an application that arrives after the last snapshot is not safe.
const SNAPSHOT_LASTS: u64 = 6 * SECOND;

/// A person's act or setting that lets busy workers be ended once its timeout has passed.
pub struct Permit {
    pub over: Scope,
    pub from: u64,
    pub until: u64,
}

/// A group's `max` in one generation of a Cluster.
pub struct Maximum {
    cluster: Option<String>,
    generation: i64,
    group: String,
    max: u32,
}

#[derive(PartialEq)]
pub enum Scope {
    Cluster(usize),
    Node(String),
    /// By UID.
    Pod(String),
    Reclaimed(String),
}

impl World {
    pub fn permit(&mut self, over: Scope, is_given: bool) {
        let until = self.now + if matches!(over, Scope::Node(_)) { NODES_LAG } else { 0 };
        let standing = self.permits.iter_mut().find(|permit| permit.over == over && permit.until == u64::MAX);
        match (standing, is_given) {
            (None, true) => self.permits.push(Permit { over, from: self.now, until: u64::MAX }),
            (Some(permit), false) => permit.until = until,
            _ => {}
        }
    }

    /// A reclaim's timeout counts from when the allocator decided it.
    pub fn check_intent(&mut self, uid: String, intent: Intent) {
        if intent.cause != Cause::Reclaim {
            return;
        }
        if !self.temper.reclaims_busy {
            self.fail(format!("{uid} is drained, though no queue has `reclaim: Drain`"));
        }
        let from = intent.since.as_millisecond().unsigned_abs();
        self.permits.push(Permit { over: Scope::Reclaimed(uid), from, until: u64::MAX });
    }

    pub fn note_maxima(&mut self, cluster: &Cluster) {
        let (uid, generation) = (&cluster.metadata.uid, cluster.metadata.generation.unwrap_or_default());
        let groups = cluster.spec.worker_groups.iter();
        self.maxima.extend(groups.map(|group| Maximum {
            cluster: uid.clone(),
            generation,
            group: group.name.clone(),
            max: group.max,
        }));
    }

    /// Checked as the operator starts a master or a worker for the Cluster with this UID.
    pub fn check_guards(&mut self, c: usize, owner: Option<&str>) {
        let is_live =
            self.kube.clusters[c].as_ref().is_some_and(|live| live.metadata.uid.as_deref() == owner);
        for (plural, suffix) in [
            ("networkpolicies", "master"),
            ("networkpolicies", "workers"),
            ("poddisruptionbudgets", "protected"),
        ] {
            if is_live
                && self
                    .kube
                    .child(plural, format!("c{c}-{suffix}"))
                    .is_none_or(|guard| guard.owner.as_deref() != owner)
            {
                self.fail(format!("c{c} starts a pod before its {plural} {suffix}"));
            }
        }
    }

    /// Whether the operator may still be acting on a suspension that has been lifted.
    pub fn was_stopping(&self, c: usize) -> bool {
        let mut permits = self.permits.iter().filter(|permit| permit.over == Scope::Cluster(c));
        permits.any(|permit| self.now < permit.until.saturating_add(NODES_LAG))
    }

    pub fn may_be_ended(&self, c: usize, pod: &PodView) -> bool {
        let covering = || {
            self.permits.iter().filter(|permit| match &permit.over {
                Scope::Cluster(cluster) => *cluster == c,
                Scope::Node(node) => pod.node.as_ref() == Some(node),
                Scope::Pod(uid) | Scope::Reclaimed(uid) => *uid == pod.uid,
            })
        };
        // Kubernetes rounds times down to the second.
        covering().any(|permit| self.now <= permit.until)
            && covering().any(|permit| self.now + SECOND >= permit.from + DRAIN_TIMEOUT)
    }

    /// The first promise, checked as the operator's delete lands.
    pub fn check_deletion(&mut self, c: usize, pod: &PodView) {
        let real = &self.kube.pods[&pod.name];
        if real.is_master() && real.life.is_up() {
            self.check_master_deletion(c);
        }
        let (spark, real) = (&self.sparks[c], &self.kube.pods[&pod.name]);
        let at_stake = match &real.life.worker {
            Some(id) => {
                Some(spark.at_stake(id)).filter(|loss| !loss.is_nothing()).map(|loss| format!("{loss:?}"))
            }
            None if real.is_worker() || !real.life.is_up() => None,
            None => {
                let is_established =
                    |app: &&Application| app.is_live() && app.started + SNAPSHOT_LASTS < self.now;
                spark
                    .applications
                    .iter()
                    .filter(is_established)
                    .find(|app| app.granted_cores() > 0)
                    .map(|app| app.id.clone())
            }
        };
        match at_stake {
            None => self.note("harmless delete", || pod.name.clone()),
            Some(_) if self.may_be_ended(c, pod) => self.note("drain timed out", String::new),
            Some(what) => self.fail(format!("{LOST_WORK}: {} was deleted under {what}", pod.name)),
        }
    }

    /// `max` and the queue's limit, checked as a worker is created. The design leaves fenced and
    /// terminating workers, and their replacements, outside both.
    pub fn check_limits(&mut self, c: usize, new: &PodView) {
        let counts = |pod: &&Pod| {
            pod.is_worker()
                && pod.life.takes_room()
                && !pod.view.deleting
                && !pod.life.was_fenced
                && pod.view.replaces.is_none()
        };
        let live = |c: usize| self.kube.clusters[c].as_ref();
        // The garbage collector is about to take those of a Cluster that has gone.
        let is_owned = |pod: &&Pod| live(pod.cluster).is_some_and(|live| live.metadata.uid == pod.view.owner);
        if !is_owned(&&self.kube.pods[&new.name]) {
            return;
        }
        let counted = || self.kube.pods.values().filter(counts).filter(is_owned);
        let workers = counted().filter(|pod| pod.cluster == c && pod.view.group == new.group).count() as u32;
        let cores: u32 = counted().filter(|pod| pod.cluster < LIMITED_CLUSTERS).map(|pod| pod.cores).sum();
        // The operator may be acting on any spec from the one that it last reported on.
        let reported =
            live(c).and_then(|live| live.status.as_ref()).map_or(0, |status| status.observed_generation);
        let maxima =
            self.maxima.iter().filter(|each| each.cluster == new.owner && each.generation >= reported);
        let max = maxima.filter(|each| Some(&each.group) == new.group.as_ref()).map(|each| each.max).max();
        // A group that has been removed keeps one that it had.
        let earlier = self
            .maxima
            .iter()
            .filter(|each| each.cluster == new.owner && Some(&each.group) == new.group.as_ref());
        let max = max.or(earlier.map(|each| each.max).max());
        // One more may try a new shape.
        let is_mixed = counted()
            .any(|pod| pod.cluster == c && pod.view.group == new.group && pod.view.revision != new.revision);
        if Some(workers - u32::from(is_mixed)) > max {
            self.fail(format!("max is passed: c{c} has {workers} workers in {:?}, of {max:?}", new.group));
        }
        if c < LIMITED_CLUSTERS && cores > self.temper.queue_limit {
            self.fail(format!("the queue's limit is passed: {cores} cores of {}", self.temper.queue_limit));
        }
    }

    /// How a cluster without work differs from what its spec asks for.
    pub fn difference_from_spec(&self, c: usize) -> Option<String> {
        self.unfinished_job(c).or_else(|| self.difference_of_pods(c))
    }

    fn difference_of_pods(&self, c: usize) -> Option<String> {
        let is_spent =
            |pod: &Pod| pod.is_driver() && !pod.life.takes_room() && pod.object.metadata.finalizers.is_none();
        let pods = || self.kube.pods_of(c).filter(|pod| !is_spent(pod) && !pod.is(Role::Gateway));
        let leftover = || {
            self.kube
                .pods_of(c)
                .find(|pod| !is_spent(pod))
                .map(|pod| format!("{} is left over", pod.view.name))
        };
        let Some(object) = &self.kube.clusters[c] else { return leftover() };
        let cluster =
            Desired::new(object, Default::default()).expect("bad edits are rolled back in the calm").cluster;
        if cluster.deleted_at.is_some() {
            return Some("it is never released".into());
        }
        if cluster.suspend {
            return leftover();
        }
        let free =
            if cluster.autoscaler.policy == Policy::Step { 1 } else { cluster.autoscaler.min_free_workers };
        let mut expected = vec![(None, &cluster.master.revision)];
        for (index, group) in cluster.groups.iter().enumerate() {
            let workers = if index == 0 { free.clamp(group.min, group.max) } else { group.min };
            expected.extend((0..workers).map(|_| (Some(&group.name), &group.revision)));
        }
        if self.kube.is_frugal && expected.len() == 1 {
            return pods().next().map(|pod| format!("{} does not sleep", pod.view.name));
        }
        let pods = || pods().filter(|pod| !pod.is(Role::Packages));
        let mut found: Vec<_> = pods().map(|pod| (pod.view.group.as_ref(), &pod.view.revision)).collect();
        found.sort();
        expected.sort();
        let is_sound = |pod: &&Pod| {
            let is_listed = |id: &String| self.sparks[c].state_of(id) == Some(WorkerState::Alive);
            let is_current = pod.view.image_and_auth.as_ref() == Some(&cluster.image_and_auth);
            pod.view.is_ready()
                && is_current
                && pod.view.intent.is_none()
                && pod.life.worker.iter().all(is_listed)
        };
        match pods().find(|pod| !is_sound(pod)) {
            Some(pod) => Some(format!("{:?} is not sound", pod.view)),
            None => (found != expected).then(|| format!("it has {found:?} in place of {expected:?}")),
        }
    }
}
