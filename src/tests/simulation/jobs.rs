//! `Application` resources, and what people do with them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;
use tidepool_api::application::{Application, Restart};
use tidepool_client::pods::controller_uid;
use tidepool_testkit::{merged, typed};

use super::kube::{NAMESPACE, cluster_of};
use super::outcomes::History;
use super::world::World;
use crate::runtime::clock::whole_seconds;

/// Cores of a driver that fills most of the queue, that is above its limit, and that no node has.
const OVERSIZED: [u32; 3] = [10, 30, 300];

#[derive(Default)]
pub struct Jobs {
    pub objects: BTreeMap<String, Application>,
    /// By UID.
    pub histories: BTreeMap<String, History>,
    /// The runs that each schedule has made.
    made: BTreeSet<(String, String)>,
    /// The schedules that have been mended, and have not started a driver since.
    pub mended: BTreeSet<String>,
}

pub fn is_oversized(object: &Application) -> bool {
    object.spec.driver.cores > 1
}

/// It names a ConfigMap that does not exist, or a setting that is refused.
pub fn is_mistyped(object: &Application) -> bool {
    object.spec.files.is_some() || object.spec.spark_conf.contains_key("spark.master")
}

impl World {
    pub fn put_job(&mut self, mut object: Application) -> String {
        object.metadata.resource_version = Some(self.kube.watches.next_version());
        let (name, text) = (object.name_any(), serde_json::to_string(&object).expect("JSON"));
        self.follow_job(&object);
        self.kube.watches.put("applications", &name, text.clone());
        self.jobs.objects.insert(name, object);
        text
    }

    pub fn create_job(&mut self, mut object: Application) -> String {
        if let Some(schedule) = controller_uid(&object.metadata) {
            self.note("run scheduled", || object.name_any());
            // The garbage collector takes each that is made for a schedule that has gone.
            let is_live = self.job_with(&Some(schedule.clone())).is_some();
            if !self.jobs.made.insert((schedule, object.name_any())) && is_live {
                self.fail(format!("{} is made twice", object.name_any()));
            }
        }
        let metadata = &mut object.metadata;
        (metadata.uid, metadata.generation) =
            (Some(format!("job-{}", self.kube.watches.next_version())), Some(1));
        (metadata.namespace, metadata.creation_timestamp) =
            (Some(NAMESPACE.into()), Some(Time(whole_seconds(self.time()))));
        self.put_job(object)
    }

    pub fn remove_job(&mut self, name: &str) -> String {
        let mut object = self.jobs.objects.remove(name).expect("the Application exists");
        object.metadata.resource_version = Some(self.kube.watches.next_version());
        let text = serde_json::to_string(&object).expect("JSON");
        self.kube.watches.remove("applications", name, &text);
        self.note("Application deleted", || name.into());
        text
    }

    /// Names are used again, so that a namesake meets its predecessor's pods.
    pub fn touch_job(&mut self, c: usize) {
        let name = format!("c{c}-job{}", self.rng.u32(0..5));
        match (self.jobs.objects.get(&name).cloned(), self.rng.u32(0..12)) {
            (None, _) => self.apply_job(c, &name),
            (Some(_), 0) => drop(self.remove_job(&name)),
            (Some(_), 1) => {
                self.remove_job(&name);
                self.apply_job(c, &name);
            }
            (Some(object), 2) => self.edit_job(object, |it| it.spec.suspend ^= true),
            (Some(object), 3) => self.edit_job(object, |it| it.spec.arguments.push("more".into())),
            (Some(object), 4) if object.spec.timeout.is_some() => {
                self.edit_job(object, |it| it.spec.timeout = Some("10h".into()));
            }
            _ => {}
        }
    }

    fn apply_job(&mut self, c: usize, name: &str) {
        let schedule =
            json!({"cron": "* * * * *", "concurrency": self.rng.choice(["Forbid", "Replace", "Allow"])});
        let oversized = json!({"cores": self.rng.choice(OVERSIZED)});
        let kind = match self.rng.u32(0..14) {
            0 | 1 => json!({"timeout": "20s"}),
            2 => json!({"ttl": "10s"}),
            3 => json!({"schedule": schedule}),
            4 => match self.rng.u32(0..3) {
                0 => json!({"schedule": schedule, "files": {"configMap": "c0-typo"}}),
                1 => json!({"schedule": schedule, "sparkConf": {"spark.master": "local"}}),
                _ => json!({"schedule": schedule, "driver": oversized}),
            },
            5 => json!({"driver": oversized}),
            6 => json!({"restart": "Always", "retries": 0}),
            _ => json!({}),
        };
        let usual = json!({
            "cluster": format!("c{c}"),
            "main": "a.py",
            "retries": self.rng.u32(0..3),
            "sparkConf": {"spark.executor.memory": "512m", "spark.executor.cores": "1"},
        });
        let is_shared = self.kube.is_frugal && self.rng.bool();
        let usual =
            if is_shared { merged(usual, json!({"session": "Shared", "sparkConf": null})) } else { usual };
        let spec = merged(usual, kind);
        self.note("Application applied", || format!("{name} {spec}"));
        self.create_job(Application::new(name, typed(spec)));
    }

    /// The API server refuses an edit after the end.
    fn edit_job(&mut self, mut object: Application, edit: impl FnOnce(&mut Application)) {
        if object.spec.schedule.is_none() && object.status.as_ref().is_some_and(|it| it.end_time.is_some()) {
            return;
        }
        edit(&mut object);
        object.metadata.generation = object.metadata.generation.map(|generation| generation + 1);
        self.note("Application edited", || format!("{} {}", object.name_any(), json!(object.spec)));
        self.put_job(object);
    }

    fn jobs_that(&self, holds: impl Fn(&Application) -> bool) -> Vec<Application> {
        self.jobs.objects.values().filter(|object| holds(object)).cloned().collect()
    }

    /// Schedules and streams stop, and everything else goes on.
    pub fn calm_jobs(&mut self) {
        for object in self.jobs_that(|it| it.spec.suspend != it.spec.schedule.is_some()) {
            self.edit_job(object, |it| it.spec.suspend ^= true);
        }
        for object in self.jobs_that(|it| it.spec.restart == Restart::Always) {
            self.edit_job(object, |it| it.spec.restart = Restart::Never);
        }
    }

    /// People correct the schedules whose runs cannot start, and resume them. They do not touch the runs.
    pub fn mend_schedules(&mut self) {
        for object in self.jobs_that(|it| it.spec.schedule.is_some() && (is_mistyped(it) || is_oversized(it)))
        {
            if self.is_serving(cluster_of(&object.name_any())) {
                self.jobs.mended.insert(object.name_any());
            }
            self.edit_job(object, |it| {
                it.spec.files = None;
                it.spec.spark_conf.remove("spark.master");
                it.spec.driver.cores = 1;
                it.spec.suspend = false;
            });
        }
    }

    /// A mended schedule has shown that it runs again.
    pub fn rest_schedule(&mut self, name: &str) {
        if self.jobs.mended.remove(name) {
            self.note("mended schedule runs", || name.into());
            self.edit_job(self.jobs.objects[name].clone(), |it| it.spec.suspend = true);
        }
    }

    pub fn remove_what_never_ends(&mut self) {
        self.calm_jobs();
        for object in self.jobs_that(|it| controller_uid(&it.metadata).is_none() && is_oversized(it)) {
            self.remove_job(&object.name_any());
        }
    }

    pub fn job_with(&self, uid: &Option<String>) -> Option<&Application> {
        self.jobs.objects.values().find(|object| object.metadata.uid == *uid)
    }

    pub fn collect_runs(&mut self) {
        let is_orphan = |run: &&Application| {
            controller_uid(&run.metadata).is_some_and(|uid| self.job_with(&Some(uid)).is_none())
        };
        if let Some(name) = self.jobs.objects.values().find(is_orphan).map(ResourceExt::name_any) {
            self.remove_job(&name);
        }
    }
}
