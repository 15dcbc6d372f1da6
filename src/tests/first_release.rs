//! What the operator writes today, beside what the first release wrote for the same specs.
//!
//! If a worker's revision changed, an upgrade would replace every worker. If a child's digest changed, an upgrade
//! would write to that child of every Cluster. `stored-v1.json` was written by the first release.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tidepool_api::names;
use tidepool_api::spark_conf::properties;
use tidepool_client::pods::CONF_ANNOTATION;
use tidepool_testkit::{lost_field, typed};

use crate::cluster::action::NewWorker;
use crate::cluster::children::Child;
use crate::cluster::desired::Desired;
use crate::cluster::master::{self, MasterPlan};
use crate::cluster::{access, labels, workers};
use crate::pods::{OperatorConfig, redaction, strings};

fn desired(spec: &Value, image: Option<&str>) -> Desired {
    let object = json!({"metadata": {"name": "etl", "namespace": "a", "uid": "u"}, "spec": spec});
    let image_pull_policy = spec.get("authSecretRef").map(|_| "Always".into());
    let config = OperatorConfig { image: image.map(String::from), image_pull_policy, ..Default::default() };
    let mut desired = Desired::new(&typed(object), Arc::new(config)).unwrap();
    // A cluster of that release stays open until its master is replaced.
    desired.cluster.image_and_auth.keys = None;
    desired
}

/// Each Cluster, with what the first release stored for it.
fn samples() -> impl Iterator<Item = (Desired, Value)> {
    let template = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"containers": [
        {"name": "spark", "env": [{"name": "A", "value": "b"}], "resources": {"requests": {"cpu": 0.5}}},
    ]}});
    let plain = json!({"image": "spark", "workerGroups": [{"name": "g", "max": 1}], "networkPolicy": {"enabled": false}});
    let full = json!({
        "image": "spark:4",
        "sparkConf": {"spark.worker.timeout": 90, "spark.shuffle.service.enabled": false},
        "authSecretRef": {"name": "s", "key": "k"},
        "master": {"memory": "2Gi", "storage": {"size": "1Gi", "storageClassName": "fast"}, "podTemplate": template},
        "workerGroups": [{"name": "g", "max": 9, "cores": 3, "memory": "5G", "mempool": "128Mi", "podTemplate": template}],
        "client": {"sparkConf": {"spark.x": "é"}},
        "networkPolicy": {"clients": [{"namespaceSelector": {}}, {"ipBlock": {"cidr": "10.0.0.0/8"}}]},
    });
    let clusters =
        [desired(&plain, None), desired(&plain, Some("tidepool:1")), desired(&full, Some("tidepool:1"))];
    let stored: [Value; 3] =
        serde_json::from_str(include_str!("../../tests/fixtures/stored-v1.json")).unwrap();
    clusters.into_iter().zip(stored)
}

fn digest(desired: &Desired, child: Child, protected: u32) -> Value {
    let context = desired.build_context(&desired.cluster.image_and_auth, MasterPlan::READY, protected);
    json!(child.build(&context).unwrap().map(|manifest| manifest.digest))
}

#[test]
fn a_new_worker_has_the_name_labels_and_annotations_of_the_first_release() {
    for (desired, stored) in samples() {
        let cluster = &desired.cluster;
        let group = &cluster.groups[0];
        let context = desired.build_context(&cluster.image_and_auth, MasterPlan::READY, 1);
        let name = workers::name(cluster, group, 0);
        let revision = desired.revisions().next().unwrap();
        let worker = NewWorker { revision, name, replaces: Some("uid/1".into()), queue: "default".into() };
        let pod = workers::granted_pod(&context, group, &worker, Timestamp::UNIX_EPOCH).unwrap();
        let mut metadata = json!(labels::put_on(pod, &context, None).metadata);
        // That release did not have this setting.
        let added =
            properties(&strings([(redaction::SETTING, &redaction::with_any_key(redaction::PATTERN))]));
        let settings = &mut metadata["annotations"][CONF_ANNOTATION];
        *settings = json!(settings.as_str().unwrap().replace(&added, ""));
        assert_eq!(lost_field(&json!({"spec": stored["worker"]}), &json!({"spec": metadata})), None);
        assert_eq!(metadata["annotations"][names::REVISION], group.revision);
    }
}

/// The other children have changed since: the master's pod, the client settings, and a port in a Service and two policies.
#[test]
fn the_claim_and_the_workers_policy_have_the_digests_of_the_first_release() {
    for (desired, stored) in samples() {
        assert_eq!(digest(&desired, master::CLAIM, 1), stored["applied"]["Claim"]);
        assert_eq!(digest(&desired, access::WORKER_POLICY, 1), stored["applied"]["WorkerPolicy"]);
    }
}

/// The first release asked for a million pods. The operator asks for as many as are protected, so it writes to the
/// budget when that number changes, and for no other cause.
#[test]
fn the_budget_differs_from_that_of_the_first_release_only_in_its_count() {
    for (desired, stored) in samples() {
        assert_eq!(digest(&desired, access::BUDGET, 1_000_000), stored["applied"]["Budget"]);
        assert_ne!(digest(&desired, access::BUDGET, 2), digest(&desired, access::BUDGET, 3));
    }
}
