//! A `Cluster` parsed into types that cannot be wrong. Builders and planners see only these.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cluster::{
    self, Cluster, ClusterSpec, ImageUpdate, Login, OwnMetastore, Policy, SecretRef, SpeedUps, StepSettings,
    ValidConnect, ValidGateway, ValidHistory, ValidWarehouse,
};
use super::digest::digest;
use super::field::{Invalid, bytes, duration, mebibytes, secret};
use super::labels::{self, Labels};
use super::names;
use super::python::Requirements;
use super::spark_conf::{self, SparkConf};
use super::template::Template;

const LEAST_SLEEP_AFTER: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct ValidCluster {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub deleted_at: Option<Timestamp>,
    pub image_and_auth: ImageAndAuth,
    /// See [`ClusterSpec::wants_keys`]. Only the operator can work keys out, and it adds them to `image_and_auth`.
    pub wants_keys: Option<bool>,
    pub image_update: ImageUpdate,
    pub spark_conf: SparkConf,
    pub queue: String,
    pub suspend: bool,
    pub drain_timeout: Duration,
    /// `spec.podTemplate`, as it is written.
    pub written_template: Template,
    /// That over the warehouse's volume. The templates of the groups and of Connect have it beneath them already.
    pub job_template: Template,
    pub warehouse: Option<Box<ValidWarehouse>>,
    pub requirements: Requirements,
    pub master: Master,
    pub groups: Vec<Group>,
    pub autoscaler: Autoscaler,
    pub client_conf: SparkConf,
    /// The extra clients, if NetworkPolicies are made at all.
    pub network_clients: Option<Vec<NetworkPolicyPeer>>,
    pub agent: bool,
    /// See [`Cluster::restart_token`].
    pub restart_token: Option<String>,
    pub connect: Option<ValidConnect>,
    pub ui: bool,
    pub login: Login,
    pub history: Option<ValidHistory>,
    /// It is there if the cluster has Connect, a UI, history, a warehouse or a master that sleeps.
    pub gateway: Option<ValidGateway>,
    pub speed_ups: SpeedUps,
    pub pod_labels: Labels,
}

/// The settings on which a master and its workers must agree, so that they change together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageAndAuth {
    pub image: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth: Option<SecretRef>,
    /// `None` in an open cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<Box<KeySet>>,
}

/// Says which keys a pod has, and gives none of them away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySet {
    /// The Cluster's annotation [`names::ROTATED_AT`] as it was then.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rotation: String,
    /// Of the key for Spark's pages.
    pub digest: String,
}

impl ImageAndAuth {
    /// Whether Spark's own authentication is on.
    pub fn authenticates(&self) -> bool {
        self.auth.is_some() || self.keys.is_some()
    }

    pub fn has_same_secrets(&self, other: &Self) -> bool {
        (&self.auth, &self.keys) == (&other.auth, &other.keys)
    }
}

impl KeySet {
    /// Short, and enough to tell one Cluster's sets apart.
    pub fn id(&self) -> &str {
        self.digest.get(..8).unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Master {
    pub memory_mib: u32,
    pub storage: Option<cluster::Storage>,
    /// The spec neither has `storage` nor declines the claim that stands in for it.
    pub wants_default_claim: bool,
    pub sleep_after: Option<Duration>,
    pub template: Template,
    pub revision: String,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub min: u32,
    pub max: u32,
    pub cores: u32,
    pub memory_mib: u32,
    pub overhead_mib: u32,
    pub mempool_bytes: Option<i64>,
    pub start_timeout: Duration,
    pub template: Template,
    pub revision: String,
}

#[derive(Clone, Debug)]
pub struct Autoscaler {
    pub policy: Policy,
    pub paused: bool,
    pub period: Duration,
    pub window: Duration,
    pub min_free_workers: u32,
    pub shuffle_hold: Duration,
    pub step: StepSettings,
}

impl TryFrom<&Cluster> for ValidCluster {
    type Error = Invalid;

    fn try_from(object: &Cluster) -> Result<Self, Invalid> {
        Self::without_options(object, object.restart_token())?.with_options(&object.spec)
    }
}

impl ValidCluster {
    /// Parses the master and the workers, and leaves out what [`Self::with_options`] adds.
    pub fn without_options(object: &Cluster, restart_token: Option<String>) -> Result<Self, Invalid> {
        let spec = &object.spec;
        let authenticates = spec.auth_secret_ref.is_some() || spec.wants_keys() != Some(false);
        let spark_conf = spark_conf::for_cluster("spec.sparkConf", &spec.spark_conf, authenticates)?;
        let mut shared = json!({"sparkConf": spark_conf, "agent": spec.agent.enabled});
        if let Some(restart) = &restart_token {
            shared["restart"] = json!(restart);
        }
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let written_template = Template::check("spec.podTemplate", &spec.pod_template)?;
        let warehouse = spec.warehouse.as_deref().map(ValidWarehouse::new).transpose()?;
        let (mut job_template, mut client_conf) = (written_template.clone(), SparkConf::new());
        if let Some(warehouse) = &warehouse {
            job_template = written_template.over(&warehouse.template(&name)?);
            client_conf = warehouse.settings(&namespace, &name);
        }
        client_conf.extend(spark_conf::for_clients("spec.client.sparkConf", &spec.client.spark_conf)?);
        let groups = spec.worker_groups.iter().enumerate();
        Ok(Self {
            namespace,
            name,
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            deleted_at: object.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            image_and_auth: ImageAndAuth {
                image: spec.image.clone(),
                auth: spec
                    .auth_secret_ref
                    .as_ref()
                    .map(|auth| secret("spec.authSecretRef", auth))
                    .transpose()?,
                keys: None,
            },
            wants_keys: spec.wants_keys(),
            image_update: spec.image_update,
            queue: spec.queue.clone(),
            suspend: spec.suspend,
            drain_timeout: duration("spec.drainTimeout", &spec.drain_timeout)?,
            master: master(&spec.master, &shared)?,
            groups: groups
                .map(|(index, written)| group(index, written, &shared, &job_template))
                .collect::<Result<_, _>>()?,
            autoscaler: autoscaler(&spec.autoscaler)?,
            client_conf,
            network_clients: spec.network_policy.enabled.then(|| spec.network_policy.clients.clone()),
            agent: spec.agent.enabled,
            written_template,
            job_template,
            warehouse: warehouse.map(Box::new),
            requirements: Requirements::default(),
            spark_conf,
            restart_token,
            connect: None,
            ui: false,
            login: Login::default(),
            history: None,
            gateway: None,
            speed_ups: SpeedUps::default(),
            pod_labels: Labels::new(),
        })
    }

    /// Adds Python's packages, Connect, the UI, history, their gateway, the speed-ups and the pods' labels.
    pub fn with_options(mut self, spec: &ClusterSpec) -> Result<Self, Invalid> {
        self.requirements = Requirements::of(spec.python.as_ref())?;
        if let Some(connect) = spec.connect.as_deref().filter(|connect| connect.enabled) {
            self.connect = Some(ValidConnect::new(connect, &self)?);
        }
        if let Some(history) = &spec.history {
            self.history = Some(ValidHistory::new(history, &self)?);
        }
        self.ui = spec.has_ui();
        self.login = spec.ui.as_ref().and_then(|ui| ui.login).unwrap_or_default();
        self.speed_ups = spec.speed_ups.unwrap_or_default();
        self.pod_labels = labels::check(&spec.pod_labels)?;
        self.gateway = ValidGateway::new(spec.gateway.as_deref(), &self)?;
        Ok(self)
    }

    /// Just enough of a deleted Cluster to drain it, so that a bad spec cannot block deletion.
    pub fn for_deletion(object: &Cluster) -> Result<Self, Invalid> {
        let mut object = object.clone();
        object.spec = ClusterSpec {
            spark_conf: Default::default(),
            auth_secret_ref: None,
            pod_template: Value::Null,
            warehouse: None,
            master: Default::default(),
            worker_groups: Vec::new(),
            client: Default::default(),
            ..object.spec
        };
        Self::without_options(&object, object.restart_token())
    }

    /// Suspended or deleted: workers are drained, and nothing replaces them.
    pub fn stopping(&self) -> bool {
        self.suspend || self.deleted_at.is_some()
    }

    /// The host name of the cluster's Service with that suffix.
    pub fn service_host(&self, suffix: &str) -> String {
        names::service_host(&self.namespace, &self.name, suffix)
    }

    pub fn own_metastore(&self) -> Option<&OwnMetastore> {
        self.warehouse.as_ref()?.own_metastore()
    }

    pub fn master_host(&self) -> String {
        self.service_host(names::MASTER_SUFFIX)
    }

    pub fn master_url(&self) -> String {
        format!("spark://{}:{}", self.master_host(), names::MASTER_PORT)
    }

    pub fn ui_url(&self) -> Option<String> {
        self.ui.then(|| format!("http://{}", self.service_host(names::UI_SUFFIX)))
    }

    /// Whether workers serve shuffle files after their executors have gone.
    pub fn shuffle_service(&self) -> bool {
        spark_conf::serves_shuffle(self.spark_conf.get(spark_conf::SHUFFLE_SERVICE).map(String::as_str))
    }
}

// A revision covers what the user wrote and nothing that we derive, so a new release outdates no pod.
// A field added later may join it only when it is set.

fn master(written: &cluster::Master, shared: &Value) -> Result<Master, Invalid> {
    let memory_mib = mebibytes("spec.master.memory", &written.memory, 256)?;
    let template = Template::check("spec.master.podTemplate", &written.pod_template)?;
    let has_storage = written.storage.is_some();
    let declines_claim = !has_storage && written.default_storage == Some(false);
    let mut parts = vec![shared.clone(), json!(memory_mib), json!(has_storage), json!(template)];
    if declines_claim {
        parts.push(json!({"defaultStorage": false}));
    }
    let sleep_after =
        written.sleep_after.as_ref().map(|text| duration("spec.master.sleepAfter", text)).transpose()?;
    if sleep_after.is_some_and(|time| time < LEAST_SLEEP_AFTER) {
        let problem = format!(
            "must be at least {LEAST_SLEEP_AFTER:?}, or it could go again before a driver has registered"
        );
        return Err(Invalid::new("spec.master.sleepAfter", problem));
    }
    Ok(Master {
        sleep_after,
        memory_mib,
        storage: written.storage.clone(),
        wants_default_claim: !has_storage && !declines_claim,
        template,
        revision: digest(parts.into()),
    })
}

fn group(
    index: usize,
    written: &cluster::WorkerGroup,
    shared: &Value,
    beneath: &Template,
) -> Result<Group, Invalid> {
    let field = |name: &str| format!("spec.workerGroups[{index}].{name}");
    if written.max < written.min {
        return Err(Invalid::new(field("max"), "must not be below min"));
    }
    if written.cores == 0 {
        return Err(Invalid::new(field("cores"), "must be at least 1"));
    }
    let memory_mib = mebibytes(&field("memory"), &written.memory, 64)?;
    let overhead = written.memory_overhead.as_ref().map(|text| mebibytes(&field("memoryOverhead"), text, 2));
    let overhead = overhead.transpose()?;
    let mempool_bytes = written.mempool.as_ref().map(|text| bytes(&field("mempool"), text)).transpose()?;
    let template = Template::check(&field("podTemplate"), &written.pod_template)?.over(beneath);
    Ok(Group {
        name: written.name.clone(),
        min: written.min,
        max: written.max,
        cores: written.cores,
        memory_mib,
        overhead_mib: overhead.unwrap_or((memory_mib / 4).max(768)),
        mempool_bytes,
        start_timeout: duration(&field("startTimeout"), &written.start_timeout)?,
        revision: digest(json!([shared, written.cores, memory_mib, overhead, mempool_bytes, template])),
        template,
    })
}

fn autoscaler(written: &cluster::Autoscaler) -> Result<Autoscaler, Invalid> {
    Ok(Autoscaler {
        policy: written.policy,
        paused: written.paused,
        period: duration("spec.autoscaler.period", &written.period)?,
        window: duration("spec.autoscaler.window", &written.window)?,
        min_free_workers: written.min_free_workers,
        shuffle_hold: duration("spec.autoscaler.shuffleHold", &written.shuffle_hold)?,
        step: written.step,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_group(fields: Value) -> Result<Group, Invalid> {
        let mut group = json!({"name": "a", "max": 3});
        group.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let spec = serde_json::from_value(json!({"image": "spark", "workerGroups": [group]})).unwrap();
        Ok(ValidCluster::try_from(&Cluster::new("etl", spec))?.groups.remove(0))
    }

    #[test]
    fn ordinary_spellings_work() {
        for (memory, mib) in [("8Gi", 8192), ("8192Mi", 8192), ("8G", 7629)] {
            assert_eq!(with_group(json!({"memory": memory})).unwrap().memory_mib, mib);
        }
    }

    #[test]
    fn sparks_spellings_are_refused_with_the_one_to_use() {
        assert!(with_group(json!({"memory": "8g"})).unwrap_err().problem.contains("8Gi"));
        assert!(with_group(json!({"memory": "512m"})).unwrap_err().problem.contains("512Mi"));
    }

    #[test]
    fn only_what_changes_a_pod_outdates_it() {
        let revision = |fields| with_group(fields).unwrap().revision;
        let same = json!({"min": 1, "max": 9, "startTimeout": "1m", "memory": "8192Mi", "podTemplate": {}});
        assert_eq!(revision(json!({})), revision(same));
        assert_ne!(revision(json!({})), revision(json!({"cores": 5})));
    }

    #[test]
    fn the_clusters_template_is_beneath_each_groups_and_connects_and_outdates_only_those() {
        let with = |template: Value| {
            let own = json!({"spec": {"serviceAccountName": "own"}});
            let spec = json!({
                "image": "spark", "podTemplate": template, "connect": {"enabled": true},
                "workerGroups": [{"name": "a", "max": 1, "podTemplate": own}],
            });
            ValidCluster::try_from(&tidepool_testkit::stored_cluster::<Cluster>(spec)).unwrap()
        };
        let shared = json!({"spec": {"serviceAccountName": "all", "priorityClassName": "low"}});
        let (before, after) = (with(Value::Null), with(shared.clone()));
        let expected = json!({"spec": {"serviceAccountName": "own", "priorityClassName": "low"}});
        assert_eq!(json!(after.groups[0].template), expected);
        assert_eq!(json!(after.connect.as_ref().unwrap().server.template), shared);
        assert_ne!(before.groups[0].revision, after.groups[0].revision);
        assert_ne!(before.connect.unwrap().revision, after.connect.unwrap().revision);
        assert_eq!(before.master.revision, after.master.revision);
    }

    #[test]
    fn restart_tokens_are_the_same_in_every_release() {
        let all = json!({"history": {}, "speedUps": {"classData": false, "lateJit": false}});
        for (restarted_at, fields, token) in [
            (None, json!({"speedUps": {"backlog": false}}), None),
            (Some(""), json!({}), Some("")),
            (None, json!({"history": {}}), Some("+history")),
            (Some("t"), all, Some("t+history-classData-lateJit")),
        ] {
            let spec = tidepool_testkit::merged(json!({"image": "spark", "workerGroups": []}), fields);
            let mut object: Cluster = tidepool_testkit::stored_cluster(spec);
            if let Some(time) = restarted_at {
                object.annotations_mut().insert(names::RESTARTED_AT.into(), time.into());
            }
            assert_eq!(object.restart_token().as_deref(), token);
        }
    }

    /// If this changes, upgrading the operator replaces every running worker.
    #[test]
    fn revisions_are_the_same_in_every_release() {
        assert_eq!(with_group(json!({})).unwrap().revision, "e1a7bd907eefc414");
    }
}
