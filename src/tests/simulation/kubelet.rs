//! The rest of Kubernetes: the scheduler, the kubelets, the StatefulSet controller and the garbage collector.

use std::net::{IpAddr, Ipv4Addr};

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_client::pods::{ContainerState, Role};
use tidepool_testkit::typed;

use super::drivers::Program;
use super::edits::MISTYPED;
use super::kube::{Pod, cluster_of};
use super::world::{SECOND, World};
use crate::cluster::workers::LATE_START_HOLD;
use crate::runtime::clock::whole_seconds;

/// Where a pod really is. Its status says so only later.
#[derive(Default)]
pub struct Life {
    pub stage: Stage,
    /// When it moves to the next stage.
    pub due: u64,
    /// When the kubelet next posts its status, and what that says.
    pub report: Option<(u64, Value)>,
    pub ip: Option<IpAddr>,
    /// The id of its Spark worker, while that runs.
    pub worker: Option<String>,
    /// Whether it was ever fenced. It stays outside the limits if a master forgets that.
    pub was_fenced: bool,
    /// A driver's.
    pub program: Program,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    Unbound,
    Pulling,
    JvmStarting,
    Up,
    Ended,
    Terminating,
    /// Its node is lost, so nobody knows, and its status stays as it was.
    Lost,
}

impl Life {
    pub fn takes_room(&self) -> bool {
        self.stage != Stage::Ended
    }

    /// A driver that is told to end may go on for as long as its pod does.
    pub fn has_process(&self) -> bool {
        self.ip.is_some() && self.stage != Stage::Ended
    }

    pub fn is_up(&self) -> bool {
        self.stage == Stage::Up
    }
}

impl World {
    /// Like the next, it returns the pod as the API server would.
    pub fn create_pod(&mut self, pod: core::Pod) -> String {
        let (life, now) = (Life { due: self.within(0, 500), ..Life::default() }, self.time());
        self.kube.add_pod(pod, now, life)
    }

    pub fn delete_pod(&mut self, name: &str) -> String {
        if self.kube.pods[name].is_driver() {
            return self.delete_driver(name);
        }
        if self.life(name).stage == Stage::Lost {
            return self.mark_deleted(name);
        }
        self.stop_process(name);
        let lingers = if self.chance(self.temper.slowness) { 15 * SECOND } else { SECOND };
        let due = self.within(0, lingers);
        let life = self.life(name);
        if matches!(life.stage, Stage::Unbound | Stage::Ended) {
            return self.kube.remove_pod(name);
        }
        (life.stage, life.due, life.report) = (Stage::Terminating, due, None);
        self.mark_deleted(name)
    }

    pub fn mark_deleted(&mut self, name: &str) -> String {
        let gone = whole_seconds(self.time()) + jiff::SignedDuration::from_secs(30);
        self.kube.edit_pod(name, |pod| {
            pod.metadata.deletion_timestamp.get_or_insert(Time(gone));
            pod.metadata.deletion_grace_period_seconds = Some(30);
        })
    }

    /// Removes a pod without waiting for its kubelet.
    pub fn force_pod(&mut self, name: &str) -> String {
        self.stop_process(name);
        self.kube.remove_pod(name)
    }

    /// The worker's process dies, or the kubelet evicts or refuses it.
    pub fn end_pod(&mut self, name: &str) {
        if !matches!(self.life(name).stage, Stage::Unbound | Stage::Ended | Stage::Terminating | Stage::Lost)
        {
            self.stop_process(name);
            self.life(name).stage = Stage::Ended;
            self.report(name, "Failed", json!({"terminated": {"exitCode": 1}}), false);
        }
    }

    pub fn stop_process(&mut self, name: &str) {
        let pod = self.kube.pods.get_mut(name).expect("the pod exists");
        let spark = &mut self.sparks[pod.cluster];
        if let Some(id) = pod.life.program.application.take() {
            spark.finish(&id);
        }
        if pod.is_master() && pod.life.is_up() {
            spark.stop_master();
            self.master_returns[pod.cluster] = None;
        }
        if let Some(id) = pod.life.worker.take() {
            spark.stop_worker(&id);
        }
    }

    pub fn run_kubernetes(&mut self) {
        for c in 0..self.sparks.len() {
            self.run_controllers(c);
        }
        self.collect_runs();
        self.replace_lost_nodes();
        let now = self.now;
        let is_due = |life: &Life| life.due <= now || life.report.as_ref().is_some_and(|(at, _)| *at <= now);
        let due: Vec<_> = self
            .kube
            .pods
            .iter()
            .filter(|(_, pod)| is_due(&pod.life))
            .map(|(name, _)| name.clone())
            .collect();
        for name in due {
            if let Some((_, status)) = self.life(&name).report.take_if(|(at, _)| *at <= now) {
                self.kube.edit_pod(&name, |pod| pod.status = typed(status));
            }
            if self.life(&name).due <= now {
                self.next_stage(&name);
            }
        }
    }

    fn run_controllers(&mut self, c: usize) {
        let uid = self.kube.clusters[c].as_ref().and_then(|cluster| cluster.metadata.uid.clone());
        let mut children = self.kube.children.iter().filter(|((_, name), _)| cluster_of(name) == c);
        let orphan = children.find(|(_, child)| child.view.owner != uid).map(|(key, _)| key.clone());
        if let Some(key) = orphan.filter(|_| self.temper.is_calm || self.chance(0.3)) {
            self.kube.remove_child(&key);
        }
        let set_of = |world: &Self, role: Role| {
            let name = format!("c{c}-{}", <&str>::from(role));
            let set = world.kube.child("statefulsets", name.clone())?;
            world.kube.templates.contains_key(&name).then(|| (name, set.uid.clone()))
        };
        let is_wanted = |pod: &Pod| match pod.view.role.expect("a known role") {
            Role::Driver => self.job_with(&pod.view.owner).is_some(),
            role @ (Role::Master | Role::Gateway) => pod.view.owner == set_of(self, role).map(|(_, uid)| uid),
            _ => pod.view.owner == uid,
        };
        let unwanted = self.kube.pods_of(c).find(|pod| !pod.view.deleting && !is_wanted(pod));
        if let Some(name) = unwanted.map(|pod| pod.view.name.clone()) {
            self.note("Kubernetes removes", || name.clone());
            self.delete_pod(&name);
        }
        for role in [Role::Master, Role::Gateway] {
            if self.kube.pods_of(c).all(|pod| !pod.is(role))
                && let Some((name, uid)) = set_of(self, role)
            {
                let mut pod = self.kube.templates[&name].clone();
                pod.metadata.name = Some(format!("{name}-0"));
                pod.metadata.owner_references = typed(json!([{"uid": uid, "controller": true}]));
                self.create_pod(pod);
            }
        }
    }

    fn next_stage(&mut self, name: &str) {
        if let Some((stage, due)) =
            self.kube.pods[name].is_driver().then(|| self.next_driver_stage(name)).flatten()
        {
            let life = self.life(name);
            return (life.stage, life.due) = (stage, due);
        }
        let Some(pod) = self.kube.pods.get(name) else { return };
        let (c, is_worker, cores, memory_mb, recovers) =
            (pod.cluster, pod.is_worker(), pod.cores, pod.memory_mb, pod.view.recovers);
        let is_missing =
            pod.view.image_and_auth.as_ref().is_some_and(|image_and_auth| image_and_auth.image == "missing");
        let (is_driver, is_gateway) = (pod.is_driver(), pod.is(Role::Gateway));
        let (is_master, is_packages) = (pod.is_master(), pod.is(Role::Packages));
        let (gpus, limits) = (pod.gpus, (pod.view.default_cores, pod.view.max_drivers));
        let mistyped = pod.object.annotations().get(MISTYPED).cloned();
        let is_late = pod.view.start_by.is_some_and(|by| self.time().as_second() > by.as_second());
        let (stage, due) = match pod.life.stage {
            Stage::Unbound => self.schedule(name),
            Stage::Pulling if is_missing => {
                self.report(name, "Pending", json!({"waiting": {"reason": "ImagePullBackOff"}}), false);
                (Stage::Pulling, u64::MAX)
            }
            Stage::Pulling if mistyped.is_some() => {
                let is_told = mistyped.as_deref() == Some("secret");
                let reason = if is_told { "CreateContainerConfigError" } else { "ContainerCreating" };
                self.report(name, "Pending", json!({"waiting": {"reason": reason}}), false);
                (Stage::Pulling, u64::MAX)
            }
            Stage::Pulling => {
                // The lowest free address, so that addresses are used again as soon as can be.
                let is_free = |ip: &IpAddr| {
                    self.kube.pods.values().all(|pod| pod.life.ip != Some(*ip) || !pod.life.takes_room())
                };
                let ip = (1..).map(|n| IpAddr::from(Ipv4Addr::from_bits(0x0a00_0000 + n))).find(is_free);
                self.life(name).ip = ip;
                self.report(name, "Running", json!({"running": {}}), is_worker || is_gateway);
                if is_driver {
                    self.start_program(name);
                }
                let up = if is_worker { self.within(1500, 4000) } else { self.within(5100, 7000) };
                (Stage::JvmStarting, up + if is_late { LATE_START_HOLD.as_millis() as u64 } else { 0 })
            }
            Stage::JvmStarting => {
                let host = self.life(name).ip.expect("a started pod has an address").to_string();
                self.note("process is up", || format!("{name} at {host}"));
                if is_worker {
                    self.life(name).worker =
                        Some(self.sparks[c].start_worker_with_gpus(&host, cores, memory_mb, gpus));
                } else if is_packages {
                    self.report(name, "Running", json!({"running": {}}), true);
                } else if is_master {
                    (self.sparks[c].default_cores, self.sparks[c].max_drivers) = limits;
                    self.sparks[c].start_master(recovers);
                    self.report(name, "Running", json!({"running": {}}), true);
                }
                (Stage::Up, u64::MAX)
            }
            Stage::Terminating => return drop(self.kube.remove_pod(name)),
            stage @ (Stage::Up | Stage::Ended | Stage::Lost) => (stage, u64::MAX),
        };
        let life = self.life(name);
        (life.stage, life.due) = (stage, due);
    }

    fn schedule(&mut self, name: &str) -> (Stage, u64) {
        let pod = &self.kube.pods[name];
        let used = |node: &String| -> u32 {
            let there = self
                .kube
                .pods
                .values()
                .filter(|pod| pod.view.node.as_ref() == Some(node) && pod.life.takes_room());
            there.map(|pod| pod.cores).sum()
        };
        let mut nodes = self.kube.nodes.iter();
        let fit = nodes.find(|(name, node)| {
            !node.is_cordoned && node.lost_until.is_none() && used(name) + pod.cores <= node.cores
        });
        if let Some(node) = fit.map(|(node, _)| node.clone()) {
            self.kube.edit_pod(name, |pod| {
                (pod.spec.get_or_insert_default().node_name, pod.status) = (Some(node), None)
            });
            if self.kube.pods[name].is(Role::Driver) {
                let now = self.now;
                self.history(name).first_bound.get_or_insert(now);
            }
            let pull = if self.chance(self.temper.slowness) { 25 * SECOND } else { SECOND };
            return (Stage::Pulling, self.within(100, pull));
        }
        if pod.view.container == ContainerState::Waiting {
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            self.kube.edit_pod(name, |pod| pod.status = typed(json!({"conditions": [condition]})));
        }
        (Stage::Unbound, self.now + SECOND)
    }

    pub fn report(&mut self, name: &str, phase: &str, state: Value, ready: bool) {
        let container = if self.kube.pods[name].is(Role::Gateway) { "gateway" } else { "spark" };
        let spark = json!({"name": container, "state": state, "ready": ready});
        let accepted = self.kube.pods[name].view.accepted.unwrap_or(whole_seconds(self.time()));
        let status = json!({"phase": phase, "startTime": accepted, "podIP": self.life(name).ip, "containerStatuses": [spark]});
        let lag = if self.chance(self.temper.slowness) { 8 * SECOND } else { SECOND };
        self.life(name).report = Some((self.within(0, lag), status));
    }

    pub fn life(&mut self, name: &str) -> &mut Life {
        &mut self.kube.pods.get_mut(name).expect("the pod exists").life
    }
}
