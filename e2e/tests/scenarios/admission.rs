//! The dry run: a spec is acted on if, and only if, the API server would take its pods.

use crate::{ETL, running, uids};
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use serde_json::{Value, from_value, json};
use tidepool_e2e::simulated::World;

pub const HOUSE_RULE: &str = "against the rules of this house";

/// Has the world's namespace allow an `operation` only on pods that meet `rule`.
pub async fn allow_only(world: &World, operation: &str, rule: &str, reason: &str) {
    let metadata = json!({"name": world.namespace});
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": ["pods"]}],
        },
        "validations": [{"expression": rule, "reason": reason, "message": HOUSE_RULE}],
    });
    let binding = json!({"policyName": world.namespace, "validationActions": ["Deny"]});
    let is_beta = world.client.apiserver_version().await.unwrap().minor == "29";
    let version = format!("admissionregistration.k8s.io/{}", if is_beta { "v1beta1" } else { "v1" });
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        world
            .kubectl_apply(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
            .await;
    }
}

/// The same for creating, once it is in force. A bare pod with the label `banned` must not meet the rule.
pub async fn admit_only(world: &World, rule: &str, reason: &str) {
    allow_only(world, "CREATE", rule, reason).await;
    let pod = json!({"metadata": {"name": "probe", "labels": {"banned": "yes"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let (pod, params) = (from_value(pod).unwrap(), PostParams { dry_run: true, ..Default::default() });
    let is_enforced = async || {
        let reply = world.api::<Pod>().create(&params, &pod).await;
        reply.is_err_and(|error| error.to_string().contains(HOUSE_RULE))
    };
    world.eventually("the policy is enforced", is_enforced).await;
}

fn master(template: Value) -> Value {
    json!({"master": {"podTemplate": template}})
}

/// Waits until Ready has this reason and these words. The master's pod must stay meanwhile.
async fn until_unready(world: &World, master: &[String], reason: &str, words: &str) {
    world
        .until(&format!("Ready says {reason}: {words}"), || {
            assert_eq!(uids(Vec::from_iter(world.master(ETL))), master, "the master was deleted");
            world.reason(ETL, "Ready") == reason && world.message(ETL, "Ready").contains(words)
        })
        .await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_policy_against_bare_pods_does_not_refuse_a_good_spec() {
    let run = async |name, reason| {
        let world = World::start(name).await;
        admit_only(&world, "has(object.metadata.ownerReferences)", reason).await;
        let _operator = world.operator(&[]).await;
        world.apply(ETL, json!({"workerGroups": [{"min": 1}]})).await;
        world.until_seen(ETL).await;
        assert_ne!(world.reason(ETL, "Ready"), "InvalidSpec", "{}", world.message(ETL, "Ready"));
        world.until_workers(ETL, 1).await;
    };
    tokio::join!(run("owned-403", "Forbidden"), run("owned-422", "Invalid"));
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_spec_whose_pods_are_forbidden_is_invalid_and_costs_no_master() {
    let (world, _operator) = running("forbidden", json!({}), 0).await;
    admit_only(&world, "!has(object.metadata.labels) || !('banned' in object.metadata.labels)", "Forbidden")
        .await;
    let pods = uids(world.pods(ETL));
    let banned = json!({"metadata": {"labels": {"banned": "yes"}}});
    for (spec, words) in [
        (master(banned.clone()), HOUSE_RULE),
        (master(json!({"spec": {"serviceAccountName": "nobody"}})), r#""nobody" not found"#),
        (json!({"workerGroups": [{"podTemplate": banned}]}), HOUSE_RULE),
    ] {
        world.apply(ETL, spec).await;
        until_unready(&world, &pods, "InvalidSpec", words).await;
    }
    world.apply(ETL, json!({})).await;
    world.until_workers(ETL, 0).await;
    world.holds(ETL, 1, "the master is the same", || uids(world.pods(ETL)) == pods).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_spec_whose_dry_run_gets_no_verdict_waits_for_one() {
    let (world, mut operator) = running("no-verdict", json!({}), 0).await;
    let pods = uids(world.pods(ETL));
    for (typo, restart) in [("Sometimes", false), ("Seldom", true)] {
        operator.proxy.fail_dry_runs(true);
        world.apply(ETL, master(json!({"spec": {"dnsPolicy": typo}}))).await;
        until_unready(&world, &pods, "ApplyFailed", "").await;
        if restart {
            // The next operator must not take the status that it finds for a verdict.
            world.stop(operator).await;
            operator = world.operator(&[]).await;
        }
        operator.proxy.fail_dry_runs(false);
        until_unready(&world, &pods, "InvalidSpec", typo).await;
    }

    operator.proxy.fail_dry_runs(true);
    world.apply(ETL, master(json!({"metadata": {"labels": {"colour": "green"}}}))).await;
    until_unready(&world, &pods, "ApplyFailed", "").await;
    let tries = operator.proxy.refused().len();
    world.until("the dry run is tried again", || operator.proxy.refused().len() > tries).await;
    assert_eq!(uids(Vec::from_iter(world.master(ETL))), pods, "the master was deleted");
    operator.proxy.fail_dry_runs(false);
    let is_new = || world.master(ETL).is_some_and(|pod| json!(pod.metadata.labels)["colour"] == "green");
    world.until("the good spec is acted on", || is_new() && world.is(ETL, "Ready")).await;
}
