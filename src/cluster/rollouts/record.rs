//! The annotation in which a Cluster keeps the revisions that have worked. Later releases must read what this one writes.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidepool_api::cluster::{Cluster, Master, WorkerGroup};
use tidepool_api::names;
use tidepool_api::valid::ValidCluster;

/// All of an object's annotations may take 256 KiB, and `kubectl apply` keeps the spec there too.
const MOST_BYTES: usize = 96 << 10;

/// All that the user wrote for one kind of pod, but for what it shares with its master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProvenRevision {
    pub revision: String,
    #[serde(flatten)]
    pub pod: Pod,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    spark_conf: BTreeMap<String, Value>,
    /// The Cluster's, with the warehouse's volume, for a group.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pod_template: Value,
    agent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restarted_at: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Pod {
    Master(Master),
    Group(WorkerGroup),
}

#[derive(Serialize, Deserialize)]
struct Annotation<T> {
    /// A copy of the manifest has proven nothing.
    uid: String,
    /// The newest last.
    shapes: Vec<T>,
}

impl ProvenRevision {
    /// One for each group of the spec, and then the master's.
    pub fn of_spec(object: &Cluster, valid: &ValidCluster) -> Vec<Self> {
        let groups = object.spec.worker_groups.iter().zip(&valid.groups);
        let groups = groups.map(|(written, group)| (Pod::Group(written.clone()), &group.revision));
        let record = |(pod, revision): (Pod, &String)| Self {
            revision: revision.clone(),
            pod_template: if matches!(pod, Pod::Group(_)) && !valid.job_template.is_empty() {
                serde_json::json!(valid.job_template)
            } else {
                Value::Null
            },
            pod,
            spark_conf: object.spec.spark_conf.clone(),
            agent: object.spec.agent.enabled,
            restarted_at: valid.restart_token.clone(),
        };
        groups
            .chain([(Pod::Master(object.spec.master.clone()), &valid.master.revision)])
            .map(record)
            .collect()
    }

    /// What does not parse is no record, which only means that there is nothing to fall back on.
    pub fn stored(object: &Cluster) -> Vec<Self> {
        let text = object.annotations().get(names::PROVEN);
        let annotation = text.and_then(|text| serde_json::from_str::<Annotation<Value>>(text).ok());
        let shapes = annotation
            .filter(|stored| Some(&stored.uid) == object.metadata.uid.as_ref())
            .map(|stored| stored.shapes);
        shapes.into_iter().flatten().filter_map(|shape| serde_json::from_value(shape).ok()).collect()
    }

    /// The oldest are left out until the rest fit.
    pub fn annotation(uid: &str, records: &[&Self]) -> String {
        let text =
            |from: usize| serde_json::json!(Annotation { uid: uid.into(), shapes: records[from..].into() });
        let mut texts = (0..=records.len()).map(|from| text(from).to_string());
        texts.find(|text| text.len() <= MOST_BYTES).unwrap_or_default()
    }

    /// The name of its group. `None` for a master.
    pub fn group(&self) -> Option<&str> {
        if let Pod::Group(group) = &self.pod { Some(&group.name) } else { None }
    }

    pub fn is_same_revision(&self, other: &Self) -> bool {
        (self.group(), &self.revision) == (other.group(), &other.revision)
    }

    /// The `current` Cluster as it would be with this pod in it, and no other group.
    pub fn restore(&self, object: &Cluster, current: &ValidCluster) -> Option<ValidCluster> {
        let mut object = object.clone();
        let spec = &mut object.spec;
        spec.spark_conf = self.spark_conf.clone();
        spec.pod_template = self.pod_template.clone();
        spec.warehouse = None;
        spec.agent.enabled = self.agent;
        match self.pod.clone() {
            Pod::Group(group) => spec.worker_groups = vec![group],
            // The claim follows the spec, so it may be gone.
            Pod::Master(master) => {
                spec.master = Master { storage: spec.master.storage.take().and(master.storage), ..master }
            }
        }
        let ValidCluster { spark_conf, agent, restart_token, master, groups, .. } =
            ValidCluster::without_options(&object, self.restarted_at.clone()).ok()?;
        Some(ValidCluster { spark_conf, agent, restart_token, master, groups, ..current.clone() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::stored_cluster;

    use super::*;

    fn cluster(annotation: &str) -> Cluster {
        let mut object: Cluster =
            stored_cluster(json!({"image": "spark", "workerGroups": [{"name": "b", "max": 1}]}));
        object.annotations_mut().insert(names::PROVEN.into(), annotation.into());
        object
    }

    #[test]
    fn what_is_stored_opens_as_the_pod_that_it_was_written_for() {
        let stored = r#"{"uid": "cluster", "shapes": [
            {"revision": "e1a7bd907eefc414", "agent": true, "group": {"name": "a", "max": 3}},
            {"revision": "r", "somethingLater": {}},
            {"revision": "m", "agent": false, "restartedAt": "t", "sparkConf": {"spark.a": 1}, "master": {"memory": "2Gi"}}
        ]}"#;
        let object = cluster(stored);
        let records = ProvenRevision::stored(&object);
        let current = ValidCluster::try_from(&object).unwrap();
        let [group, master] = [0, 1].map(|at| records[at].restore(&object, &current).unwrap());
        assert_eq!(group.groups[0].revision, records[0].revision);
        assert_eq!(
            (master.master.memory_mib, master.agent, master.spark_conf["spark.a"].as_str()),
            (2048, false, "1")
        );
        assert_eq!(
            ProvenRevision::stored(&cluster(&ProvenRevision::annotation(
                "cluster",
                &[&records[0], &records[1]]
            ))),
            records
        );
        assert_eq!(ProvenRevision::stored(&cluster(&stored.replace("cluster", "another"))), []);
    }
}
