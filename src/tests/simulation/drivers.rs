//! How a driver's pod lives and ends, and what its program does meanwhile. A Connect server is a driver too.

use std::net::IpAddr;

use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_client::pods::Role;
use tidepool_testkit::merged;
use tidepool_testkit::model::{App, Phase};

use super::kube::{Pod, cluster_of};
use super::kubelet::Stage;
use super::world::{SECOND, World};
use crate::runtime::clock::whole_seconds;

#[derive(Default)]
pub struct Program {
    /// Spark's ID for its context, from when that is made until the process ends.
    pub application: Option<String>,
    /// A shared job has this in its place: the UID of the Connect server's pod.
    pub session: Option<String>,
    /// It needs executors until then.
    pub works_until: u64,
    /// How long it goes on by itself once it has stopped its context.
    pub afterwork: u64,
    pub exits_at: Option<u64>,
    has_ui: bool,
    /// A person suspended its Application, so it does not count against `retries`.
    pub is_excused: bool,
}

impl World {
    pub fn start_program(&mut self, name: &str) {
        if self.kube.pods[name].is(Role::Connect) {
            return;
        }
        self.check_driver_start(name);
        let works_until = if self.chance(0.5) { self.within(0, 90 * SECOND) } else { 0 };
        let afterwork = if self.chance(0.15) { self.rng.u64(..60 * SECOND) } else { 0 };
        let has_ui = self.chance(0.9);
        let program = &mut self.life(name).program;
        (program.works_until, program.afterwork, program.has_ui) = (works_until, afterwork, has_ui);
    }

    /// The cluster and the ID of the live SparkContext at this address.
    pub fn context_at(&self, ip: IpAddr) -> Option<(usize, String)> {
        let pod = self.kube.pods.values().find(|pod| pod.life.ip == Some(ip) && pod.life.has_process())?;
        let id = pod.life.program.application.clone()?;
        self.sparks[pod.cluster].application(&id).finished.is_none().then_some((pod.cluster, id))
    }

    /// It registers, waits for executors for as long as that takes, and then ends. Like Spark's, it waits for ever
    /// for a master that has forgotten it. Returns its exit code once it has one.
    fn run_program(&mut self, name: &str) -> Option<i32> {
        if self.kube.pods[name].view.is_shared_job() {
            return self.run_shared_job(name);
        }
        let (c, now) = (cluster_of(name), self.now);
        let is_server = self.kube.pods[name].is(Role::Connect);
        let Some(id) = self.life(name).program.application.clone() else {
            if self.sparks[c].phase != Phase::Alive {
                return Some(self.exit(name, 1));
            }
            let executors = if is_server { 0 } else { self.rng.u32(1..=2) };
            let mut app = App { pod: Some(name.into()), shuffles: !is_server, ..App::dynamic(executors, 1) };
            app.tasks = app.tasks.filter(|_| is_server || self.life(name).program.has_ui);
            self.life(name).program.application = Some(self.sparks[c].submit(app));
            self.report(name, "Running", json!({"running": {}}), true);
            return None;
        };
        let (app, program) = (self.sparks[c].application(&id), &self.kube.pods[name].life.program);
        let has_worked = app.known && !app.executors.is_empty() && now >= program.works_until;
        if program.exits_at.is_none() && app.finished.is_some() {
            return Some(self.exit(name, 1));
        }
        if program.exits_at.is_none() && has_worked && !is_server {
            self.life(name).program.exits_at = Some(now + program.afterwork);
            self.sparks[c].finish(&id);
        }
        if self.life(name).program.exits_at.is_none_or(|at| now < at) {
            return None;
        }
        let code = i32::from(self.chance(0.4));
        Some(self.exit(name, code))
    }

    pub fn exit(&mut self, name: &str, code: i32) -> i32 {
        self.note("driver exits", || format!("{name} {code}"));
        if code == 0 {
            self.history(name).succeeded = Some(name.into());
        }
        code
    }

    /// It stays until its kubelet has had the last word, and its finalizer is off.
    pub fn delete_driver(&mut self, name: &str) -> String {
        let due = self.within(0, 10 * SECOND);
        let life = self.life(name);
        match life.stage {
            Stage::Unbound => (life.stage, life.due) = (Stage::Ended, due),
            Stage::Ended => life.due = due,
            Stage::Lost => {}
            _ => (life.stage, life.due) = (Stage::Terminating, due),
        }
        self.mark_deleted(name)
    }

    /// Its node is short of memory, or turns it away.
    pub fn evict_driver(&mut self, name: &str) {
        let condition =
            json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"});
        let status = match self.life(name).stage {
            Stage::Pulling => json!({"reason": "OutOfcpu"}),
            Stage::JvmStarting | Stage::Up => json!({"reason": "Evicted", "conditions": [condition]}),
            _ => return,
        };
        self.note("driver evicted", || name.into());
        let (stage, due) = self.end_driver(name, 137, status);
        let life = self.life(name);
        (life.stage, life.due) = (stage, due);
    }

    /// `status` goes over what the kubelet reports of any end.
    fn end_driver(&mut self, name: &str, code: i32, status: Value) -> (Stage, u64) {
        let mut ended = json!({"exitCode": code, "finishedAt": whole_seconds(self.time())});
        if self.life(name).ip.is_none() {
            ended = json!({"exitCode": 137, "reason": "ContainerStatusUnknown"});
        }
        self.stop_process(name);
        self.report(
            name,
            if code == 0 { "Succeeded" } else { "Failed" },
            json!({"terminated": ended}),
            false,
        );
        if let Some((_, report)) = &mut self.life(name).report {
            *report = merged(report.take(), status);
        }
        (Stage::Ended, self.now)
    }

    /// `None` where a driver does what any pod does.
    pub fn next_driver_stage(&mut self, name: &str) -> Option<(Stage, u64)> {
        let Pod { view, object, life, .. } = &self.kube.pods[name];
        let is_stopped = object.spec.as_ref()?.active_deadline_seconds.is_some();
        Some(match life.stage {
            Stage::Unbound | Stage::Pulling | Stage::Lost => return None,
            Stage::Terminating => {
                // It may finish its work before the signal reaches it.
                let has_context = life.program.application.is_some();
                let code = if has_context && self.chance(0.2) { self.run_program(name) } else { None };
                self.end_driver(name, code.unwrap_or(143), json!({}))
            }
            Stage::JvmStarting | Stage::Up if is_stopped => {
                self.end_driver(name, 143, json!({"reason": "DeadlineExceeded"}))
            }
            Stage::JvmStarting | Stage::Up => match self.run_program(name) {
                Some(code) => self.end_driver(name, code, json!({})),
                None => (Stage::Up, self.within(SECOND, 12 * SECOND)),
            },
            Stage::Ended if view.deleting && life.report.is_none() && object.finalizers().is_empty() => {
                self.kube.remove_pod(name);
                return None;
            }
            Stage::Ended => (Stage::Ended, if view.deleting { self.now + SECOND } else { u64::MAX }),
        })
    }
}
