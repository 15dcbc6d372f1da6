//! What people do to their Clusters.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, from_value, json};
use tidepool_api::cluster::{Cluster, ClusterSpec, ImageUpdate, Policy, WorkerGroup};
use tidepool_api::names;
use tidepool_testkit::merged;

use super::chaos::{DRAIN_TIMEOUT, LIMITED_CLUSTERS};
use super::kube::NAMESPACE;
use super::promises::Scope;
use super::world::World;
use crate::cluster::rollouts::ProvenRevision;

const TYPO: char = 'x';
const FORBIDDEN_SETTING: &str = "spark.ui.reverseProxy";
const DEFAULT_CORES: &str = "spark.deploy.defaultCores";
/// The annotation on a pod that names something missing: `secret` is reported, and `volume` only hangs.
pub const MISTYPED: &str = "mistyped";

pub fn is_mistyped(template: &Value) -> bool {
    template["metadata"]["annotations"][MISTYPED].is_string()
}

fn mistype(template: &mut Value, what: Option<&str>) {
    let base = if template.is_null() { json!({}) } else { template.take() };
    *template = merged(base, json!({"metadata": what.map(|what| json!({"annotations": {MISTYPED: what}}))}));
}

impl World {
    fn random_group(&mut self, name: &str) -> WorkerGroup {
        let (min, max) = (self.rng.u32(0..=1), self.rng.u32(1..=6));
        let min = if self.kube.is_frugal { 0 } else { min };
        let spark = json!({"name": "spark", "resources": {"limits": {"nvidia.com/gpu": 1}}});
        let template = self.chance(0.3).then(|| json!({"spec": {"containers": [spark]}}));
        let group = json!({
            "name": name, "min": min, "max": max, "cores": 2, "memory": "2Gi", "startTimeout": "20s",
            "podTemplate": template,
        });
        from_value(group).expect("a group")
    }

    pub fn create_cluster(&mut self, c: usize) {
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
        self.covered.retain(|(cluster, _)| *cluster != c);
        self.note("Cluster created", || format!("c{c}"));
        self.save(c, cluster);
    }

    fn save(&mut self, c: usize, mut cluster: Cluster) {
        *cluster.metadata.generation.get_or_insert(0) += 1;
        self.permit(Scope::Cluster(c), cluster.spec.suspend || cluster.metadata.deletion_timestamp.is_some());
        self.note_maxima(&cluster);
        self.kube.put_cluster(c, cluster);
    }

    pub fn edit(&mut self, c: usize) {
        let Some(mut cluster) = self.kube.clusters[c].clone() else { return self.create_cluster(c) };
        self.note_cover(c, &cluster);
        if self.chance(0.04) {
            cluster.annotations_mut().insert(names::RESTARTED_AT.into(), self.now.to_string());
            self.note("restart", || format!("c{c}"));
            return drop(self.kube.put_cluster(c, cluster));
        } else if self.chance(0.05) {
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
        let typo = Some(if self.rng.bool() { "secret" } else { "volume" });
        match self.rng.u32(0..23) {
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
            16 | 17 => groups[0].memory = if groups[0].memory == "2Gi" { "1Gi" } else { "2Gi" }.into(),
            18..21 => {
                let template = if self.chance(0.3) {
                    &mut spec.master.pod_template
                } else {
                    &mut groups[0].pod_template
                };
                mistype(template, typo.filter(|_| !is_mistyped(template)));
            }
            21 if spark_conf.remove(DEFAULT_CORES).is_some() => {}
            21 => drop(spark_conf.insert(DEFAULT_CORES.into(), 4.into())),
            _ => (autoscaler.policy, spec.suspend) = (Policy::Demand, false),
        }
    }

    /// Undoes the bad edits. A mistyped template may be kept where an earlier one is known to work.
    pub fn roll_back(&mut self, c: usize, keep_if_safe: bool) {
        let Some(mut cluster) = self.kube.clusters[c].clone() else { return };
        let (before, proven) = (cluster.spec.clone(), ProvenRevision::stored(&cluster));
        let spec = &mut cluster.spec;
        spec.spark_conf.remove(FORBIDDEN_SETTING);
        spec.autoscaler.paused = false;
        spec.queue.retain(|letter| letter != TYPO);
        spec.image = spec.image.replace("missing", "one");
        let groups =
            spec.worker_groups.iter_mut().map(|group| (Some(group.name.as_str()), &mut group.pod_template));
        for (name, template) in groups.chain([(None, &mut spec.master.pod_template)]) {
            if is_mistyped(template) && !(keep_if_safe && proven.iter().any(|record| record.group() == name))
            {
                mistype(template, None);
            }
        }
        if cluster.spec != before {
            self.save(c, cluster);
        }
    }
}
