//! The objects that a Cluster becomes.

use std::sync::Arc;

use serde_json::{Value, json};
use tidepool_api::cluster::SecretRef;
use tidepool_api::reason::{Cause, WorkerState};
use tidepool_api::valid::ImageAndAuth;
use tidepool_client::pods::PodView;
use tidepool_testkit::stored_cluster;

use crate::cluster::access::{BUDGET, CLIENT_CONFIG, DRIVER_POLICY, MASTER_POLICY, WORKER_POLICY};
use crate::cluster::children::Child;
use crate::cluster::desired::{BuildContext, Desired};
use crate::cluster::master::{CLAIM, SERVICE, STATEFUL_SET};
use crate::cluster::workers;
use crate::pods::OperatorConfig;

fn desired(spec: Value, agent_image: &str) -> Desired {
    let config = OperatorConfig { image: Some(agent_image.into()), ..Default::default() };
    Desired::new(&stored_cluster(spec), Arc::new(config)).unwrap()
}

fn with_group(group: Value) -> Value {
    json!({"image": "spark", "workerGroups": [group]})
}

fn worker(Desired { cluster, config, .. }: &Desired) -> Value {
    json!(workers::pod(&BuildContext::of_spec(cluster, config), &cluster.groups[0], "w", None).unwrap())
}

fn children(Desired { cluster, config, .. }: &Desired) -> Vec<Child> {
    let all =
        [MASTER_POLICY, WORKER_POLICY, DRIVER_POLICY, BUDGET, SERVICE, CLIENT_CONFIG, CLAIM, STATEFUL_SET];
    all.into_iter()
        .filter(|child| child.build(&BuildContext::of_spec(cluster, config)).unwrap().is_some())
        .collect()
}

#[test]
fn a_worker_requests_what_it_offers_plus_overhead() {
    let pod = worker(&desired(with_group(json!({"name": "g", "max": 1, "cores": 3, "memory": "8Gi"})), "t"));
    let spark = &pod["spec"]["containers"][0];
    assert_eq!(spark["resources"]["requests"], json!({"cpu": "3", "memory": "10240Mi"}));
    assert!(spark["command"].to_string().contains(r#""--cores","3","--memory","8192M""#));
}

#[test]
fn users_settings_reach_no_command_and_no_variable() {
    let mut spec = with_group(json!({"name": "g", "max": 1}));
    spec["sparkConf"] = json!({"spark.x": "$(POD_IP) `marker`"});
    let pod = worker(&desired(spec, "t"));
    assert!(!pod["spec"].to_string().contains("marker"));
    assert!(pod["metadata"]["annotations"].to_string().contains("spark.x=$(POD_IP) `marker`"));
}

#[test]
fn a_new_agent_image_outdates_no_pod() {
    let with = |image| worker(&desired(with_group(json!({"name": "g", "max": 1})), image));
    let (old, new) = (with("tidepool:1"), with("tidepool:2"));
    assert_ne!(old["spec"], new["spec"]);
    assert_eq!(old["metadata"], new["metadata"]);
}

#[test]
fn settings_for_an_agent_that_is_off_make_no_container() {
    let template =
        json!({"spec": {"containers": [{"name": "agent", "resources": {"limits": {"memory": "64Mi"}}}]}});
    let mut spec = with_group(json!({"name": "g", "max": 1, "podTemplate": template}));
    let limits = &worker(&desired(spec.clone(), "t"))["spec"]["containers"][1]["resources"]["limits"];
    assert_eq!(limits["memory"], "64Mi");
    spec["agent"] = json!({"enabled": false});
    assert_eq!(worker(&desired(spec, "t"))["spec"]["containers"].as_array().unwrap().len(), 1);
}

#[test]
fn the_agents_limits_and_user_follow_what_a_template_says() {
    let containers = json!([
        {"name": "agent", "resources": {"requests": {"memory": "1Gi"}}},
        {"name": "spark", "securityContext": {"runAsUser": 7, "readOnlyRootFilesystem": true}},
    ]);
    let group = json!({"name": "g", "max": 1, "podTemplate": {"spec": {"containers": containers}}});
    let pod = worker(&desired(with_group(group), "t"));
    let [spark, agent] = [0, 1].map(|at| &pod["spec"]["containers"][at]);
    assert_eq!(agent["resources"]["limits"], json!({"cpu": "500m", "memory": "1Gi"}));
    assert_eq!(agent["securityContext"]["runAsUser"], 7);
    assert_eq!(spark["resources"]["limits"], Value::Null);
    assert!(spark["volumeMounts"].to_string().contains(r#""/tmp""#));
}

#[test]
fn optional_children_follow_the_spec() {
    let mut spec = with_group(json!({"name": "g", "max": 1}));
    spec["networkPolicy"] = json!({"enabled": false});
    spec["master"] = json!({"storage": {"size": "1Gi"}});
    let expected = [BUDGET, SERVICE, CLIENT_CONFIG, CLAIM, STATEFUL_SET];
    assert_eq!(children(&desired(spec, "t")), expected);
}

#[test]
fn a_pod_of_the_first_release_still_opens_whole() {
    let pod = json!({"metadata": {
        "labels": {"tidepool.dev/group": "g", "tidepool.dev/protected": "true"},
        "annotations": {
            "tidepool.dev/revision": "0123456789abcdef",
            "tidepool.dev/lockstep": r#"{"auth":{"key":"k","name":"s"},"image":"spark"}"#,
            "tidepool.dev/state": "HoldsShuffle",
            "tidepool.dev/intent": r#"{"cause":"Drain","since":"2026-01-02T03:04:05Z"}"#,
            "tidepool.dev/replaces": "other",
            "tidepool.dev/start-by": "1767323045",
            "tidepool.dev/drain": "",
        },
    }});
    let view = PodView::from(&serde_json::from_value(pod).unwrap());
    let auth = Some(SecretRef { name: "s".into(), key: "k".into() });
    assert_eq!(view.image_and_auth, Some(ImageAndAuth { image: "spark".into(), auth, keys: None }));
    assert_eq!((view.state, view.intent.unwrap().cause), (Some(WorkerState::HoldsShuffle), Cause::Drain));
    assert_eq!(
        (view.group.unwrap(), view.revision, view.replaces.unwrap()),
        ("g".into(), "0123456789abcdef".into(), "other".into())
    );
    assert_eq!(view.start_by, "2026-01-02T03:04:05Z".parse().ok());
    assert!(view.protected && view.drain);
}
