//! A spec means the same however it was reached: by an edit, by a roll-back, or from nothing.

use crate::storage::storage_class;
use futures::{StreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tidepool_e2e::simulated::{World, condition, merged};

const KINDS: [(&str, &str); 6] = [
    ("", "ConfigMap"),
    ("", "PersistentVolumeClaim"),
    ("", "Service"),
    ("apps", "StatefulSet"),
    ("networking.k8s.io", "NetworkPolicy"),
    ("policy", "PodDisruptionBudget"),
];

const LOCKSTEP: &str = "tidepool.dev/lockstep";

/// Fields that Kubernetes fills in, or that hold a uid, a time or a digest of the namespace.
const INCIDENTAL: [&str; 13] = [
    "clusterIP",
    "clusterIPs",
    "nodeName",
    "volumeName",
    "controller-revision-hash",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "tidepool.dev/applied",
    "tidepool.dev/replaces",
    "tidepool.dev/revision",
    "tidepool.dev/secrets",
    "tidepool.dev/start-by",
    "operator.sha256",
];

/// One worker, with these fields in its group.
fn group(fields: Value) -> Value {
    json!({"workerGroups": [merged(json!({"min": 1}), fields)]})
}

fn spec(fields: Value) -> Value {
    merged(group(json!({})), fields)
}

/// Pairs of specs. Between them they change every field.
fn edits(class: &str) -> Vec<(Value, Value)> {
    let plain = || spec(json!({}));
    let storage = |size| spec(json!({"master": {"storage": {"size": size, "storageClassName": class}}}));
    let secret = |name, key| spec(json!({"authSecretRef": {"name": name, "key": key}}));
    let step = |rule: Value| spec(json!({"autoscaler": {"policy": "Step", "step": rule}}));
    let template =
        json!({"metadata": {"labels": {"team": "a"}}, "spec": {"terminationGracePeriodSeconds": 9}});
    let ui = spec(json!({"ui": {"enabled": true, "login": "None"}, "gateway": {"podTemplate": template}}));
    let connect = spec(json!({"connect": {
        "enabled": true, "idleTimeout": "9m", "memory": "3Gi", "podTemplate": template, "sparkConf": {"spark.task.cpus": 1},
        "tokenSecretRef": {"name": "token", "key": "token"}, "tlsSecretRef": {"name": "tls"},
    }}));
    let bucket = spec(json!({"history": {
        "url": "s3://runs", "secretRef": {"name": "s3"}, "retention": "9h", "maxPerApplication": "9Mi", "podTemplate": template,
        "usageRetention": "900h",
    }}));
    let volume = spec(json!({"history": {"storage": {"size": "1Gi", "storageClassName": class}}}));
    let from_plain = [
        spec(json!({"image": "spark:5"})),
        spec(json!({"image": "spark:5", "imageUpdate": "Rolling"})),
        spec(json!({"sparkConf": {"spark.worker.timeout": 90}})),
        secret("auth", "secret"),
        spec(json!({"authentication": {"enabled": false}})),
        spec(json!({"suspend": true})),
        spec(json!({"drainTimeout": "1m"})),
        spec(json!({"master": {"memory": "2Gi"}})),
        spec(json!({"master": {"sleepAfter": "9m"}})),
        storage("1Gi"),
        spec(json!({"master": {"defaultStorage": false}})),
        spec(json!({"master": {"podTemplate": template}})),
        spec(json!({"podTemplate": template})),
        group(json!({"name": "renamed"})),
        group(json!({"min": 2})),
        group(json!({"min": 0, "max": 0})),
        group(json!({"cores": 3})),
        group(json!({"memory": "3Gi"})),
        group(json!({"memoryOverhead": "1Gi"})),
        group(json!({"mempool": "128Mi"})),
        group(json!({"startTimeout": "9m"})),
        group(json!({"podTemplate": template})),
        json!({"workerGroups": [{"name": "first", "min": 1, "cores": 1}, {"min": 1}]}),
        spec(json!({"autoscaler": {"paused": true}})),
        spec(json!({"autoscaler": {"period": "700ms", "window": "3s", "shuffleHold": "1m"}})),
        spec(json!({"autoscaler": {"minFreeWorkers": 2}})),
        step(json!({"minFreeWorkers": 2, "maxFreeWorkers": 2, "slidingWindowSize": 2})),
        spec(json!({"autoscaler": {"step": {"slotIncrementStep": 2, "slotDecrementStep": 2}}})),
        spec(json!({"client": {"sparkConf": {"spark.sql.shuffle.partitions": 8}}})),
        spec(json!({"networkPolicy": {"enabled": false}})),
        spec(json!({"networkPolicy": {"clients": [{"namespaceSelector": {}}]}})),
        spec(json!({"agent": {"enabled": false}})),
        spec(json!({"podLabels": {"cost-centre": "42"}})),
        spec(json!({"speedUps": {"classData": false}})),
        spec(json!({"speedUps": {"lateJit": false}})),
        spec(json!({"speedUps": {"firstExecutor": false, "backlog": false, "schedule": false}})),
        connect.clone(),
        bucket.clone(),
        spec(json!({"python": {"requirements": ["six"]}})),
        spec(
            json!({"warehouse": {"url": "s3a://lake", "metastore": {"databaseSecretRef": {"name": "database"}}}}),
        ),
    ];
    let mut edits: Vec<_> = from_plain.into_iter().map(|edited| (plain(), edited)).collect();
    edits.extend([(secret("auth", "secret"), secret("other", "word")), (ui, connect), (bucket, volume)]);
    // Queues are shared by all worlds, so this one does not exist. That stops growth, and so it has no worker.
    // The queues' own tests move a cluster that has some.
    edits.push((json!({}), json!({"queue": "elsewhere"})));
    // Nor could a worker start here, where no claim gets a volume that nodes can share.
    let claim = json!({"size": "1Gi", "storageClassName": class});
    for warehouse in [
        json!({"storage": claim, "metastore": {"storage": claim, "idleTimeout": "9m", "podTemplate": template}}),
        json!({"claimName": "lake", "metastore": {"uri": "thrift://hive:9083"}}),
    ] {
        edits.push((json!({}), json!({"warehouse": warehouse})));
    }
    edits
}

/// Everything that a Cluster has, without what is bound to differ between two namespaces.
async fn objects(world: &World, cluster: &str) -> Vec<String> {
    let pods = world.pods(cluster);
    let mut all: Vec<_> = pods.iter().map(|pod| json!([pod.labels(), pod.annotations(), pod.spec])).collect();
    for (group, kind) in KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = Api::<DynamicObject>::namespaced_with(world.client.clone(), &world.namespace, &resource);
        let ours = ListParams::default().labels(&format!("tidepool.dev/cluster={cluster}")).match_any();
        // An archive's claim is meant to stay.
        let is_compared = |object: &DynamicObject| !object.annotations().contains_key("tidepool.dev/kept");
        for object in api.list(&ours).await.unwrap().into_iter().filter(is_compared) {
            let body = [&object.data["spec"], &object.data["data"]];
            all.push(json!([kind, object.name_any(), object.labels(), object.annotations(), body]));
        }
    }
    // A master that was never given a driver is not replaced for its cap on them. Its StatefulSet has the new one.
    for conf in all[..pods.len()].iter_mut().filter_map(|pod| pod[1].get_mut("tidepool.dev/spark-conf")) {
        *conf = conf
            .as_str()
            .unwrap()
            .lines()
            .filter(|line| !line.starts_with("spark.deploy.maxDrivers="))
            .collect();
    }
    all.iter_mut().for_each(strip);
    let uid = world.cluster(cluster)["metadata"]["uid"].as_str().unwrap().to_owned();
    let keys = keys_digest(&all);
    let in_any_namespace = |object: &Value| {
        let text = object.to_string().replace(&world.namespace, "NAMESPACE").replace(&uid, "UID");
        keys.iter().fold(text, |text, digest| text.replace(digest, "KEYS").replace(&digest[..8], "KEYS"))
    };
    let mut all: Vec<_> = all.iter().map(in_any_namespace).collect();
    all.sort();
    all
}

/// It follows from the Cluster's UID. Its start is in the names of the keys.
fn keys_digest(objects: &[Value]) -> Option<String> {
    let lockstep =
        objects.iter().find(|object| object[0] == "StatefulSet" && object[3][LOCKSTEP].is_string())?;
    let lockstep: Value = serde_json::from_str(lockstep[3][LOCKSTEP].as_str()?).ok()?;
    lockstep["keys"]["digest"].as_str().map(String::from)
}

fn strip(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));
            fields.values_mut().for_each(strip);
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
}

async fn apply_and_be_seen(world: &World, cluster: &str, spec: &Value) {
    let generation = world.try_apply(cluster, spec.clone()).await.unwrap().metadata.generation;
    let is_seen = || world.status(cluster)["observedGeneration"].as_i64() == generation;
    world.until(&format!("{cluster} has seen {spec}"), is_seen).await;
}

async fn until_settled(world: &World, cluster: &str) {
    let is_settled = || {
        let status = world.status(cluster);
        let workers = &status["workers"];
        let is_up = world.is(cluster, "Ready") && world.is(cluster, "Observed");
        (is_up || condition(&status, "Ready")["reason"] == "Suspended")
            && !world.is(cluster, "Progressing")
            && workers["ready"] == workers["wanted"]
    };
    world.until(&format!("{cluster} has settled"), is_settled).await;
}

/// Waits until `cluster` has the objects of its namesake in `model`, and says what differs if it never does.
async fn assert_becomes(world: &World, model: &World, cluster: &str, what: &str) {
    let start = Instant::now();
    loop {
        until_settled(world, cluster).await;
        until_settled(model, cluster).await;
        let (ours, theirs) = (objects(world, cluster).await, objects(model, cluster).await);
        if ours == theirs {
            return assert!(!ours.is_empty());
        }
        let only = |these: &[String], not: &[String]| {
            these.iter().filter(|o| !not.contains(o)).cloned().collect::<Vec<_>>()
        };
        let (extra, missing) = (only(&ours, &theirs).join("\n"), only(&theirs, &ours).join("\n"));
        assert!(start.elapsed().as_secs() < 60, "{cluster}, {what}, has\n{extra}\nin place of\n{missing}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn world(name: &str) -> (World, tidepool_e2e::simulated::Operator) {
    let world = World::without_nodes(name).await;
    world
        .add_node("big", json!({"cpu": "1000", "memory": "4000Gi", "tidepool.dev/mempool-64Mi": "64"}))
        .await;
    let operator = world.operator(&["--agent-image", "tidepool:1"]).await;
    (world, operator)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn an_edit_and_its_undoing_each_end_in_the_objects_of_a_new_cluster() {
    let ((edited, _a), (before, _b), (after, _c)) =
        tokio::join!(world("edited"), world("before"), world("after"));
    let check = async |(n, (a, b)): (usize, (Value, Value))| {
        let name = format!("c{n:02}");
        tokio::join!(
            apply_and_be_seen(&edited, &name, &a),
            apply_and_be_seen(&before, &name, &a),
            apply_and_be_seen(&after, &name, &b)
        );
        until_settled(&edited, &name).await;
        apply_and_be_seen(&edited, &name, &b).await;
        assert_becomes(&edited, &after, &name, &format!("edited to {b}")).await;
        apply_and_be_seen(&edited, &name, &a).await;
        assert_becomes(&edited, &before, &name, &format!("back from {b}")).await;
        tokio::join!(edited.delete(&name), before.delete(&name), after.delete(&name));
    };
    stream::iter(edits(&storage_class(&edited).await).into_iter().enumerate())
        .for_each_concurrent(10, check)
        .await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_bad_value_is_reported_and_rolled_back_leaves_no_trace() {
    let ((edited, _a), (untouched, _b)) = tokio::join!(world("spoiled"), world("untouched"));
    let class = storage_class(&edited).await;
    let storage =
        |size, class: &str| spec(json!({"master": {"storage": {"size": size, "storageClassName": class}}}));
    let nowhere = json!({"spec": {"nodeSelector": {"no": "such-node"}}});
    let refused = json!({"spec": {"dnsPolicy": "Sometimes"}});
    let from_plain = [
        (spec(json!({"image": "missing:1"})), "ImagePullBackOff"),
        (spec(json!({"sparkConf": {"spark.ui.reverseProxy": false}})), "spark.ui.reverseProxy"),
        (spec(json!({"client": {"sparkConf": {"typo": 1}}})), "typo"),
        (merged(group(json!({"min": 2})), json!({"queue": "elsewhere"})), "elsewhere"),
        (spec(json!({"master": {"memory": "3Mi"}})), "master.memory"),
        (spec(json!({"master": {"podTemplate": nowhere}})), "node"),
        (spec(json!({"master": {"podTemplate": refused}})), "dnsPolicy"),
        (storage("1Gi", "no-such-class"), "PersistentVolumeClaim"),
        (spec(json!({"networkPolicy": {"clients": [{"ipBlock": {"cidr": "everyone"}}]}})), "everyone"),
        (group(json!({"memory": "3Mi"})), "workerGroups[0].memory"),
        (group(json!({"podTemplate": nowhere})), "node"),
        (group(json!({"podTemplate": refused})), "dnsPolicy"),
    ];
    let mut cases: Vec<_> = from_plain.into_iter().map(|(bad, word)| (spec(json!({})), bad, word)).collect();
    // Kubernetes lets no claim change its class.
    cases.push((storage("1Gi", &class), storage("1Gi", "another"), "immutable"));
    let check = async |(n, (good, bad, word)): (usize, (Value, Value, &str))| {
        let name = format!("c{n:02}");
        tokio::join!(apply_and_be_seen(&edited, &name, &good), apply_and_be_seen(&untouched, &name, &good));
        until_settled(&edited, &name).await;
        apply_and_be_seen(&edited, &name, &bad).await;
        edited.until(&format!("{name} says {word} of {bad}"), || crate::says(&edited, &name, word)).await;
        apply_and_be_seen(&edited, &name, &good).await;
        assert_becomes(&edited, &untouched, &name, &format!("back from {bad}")).await;
    };
    stream::iter(cases.into_iter().enumerate()).for_each_concurrent(None, check).await;
}

/// The paths of a schema's fields that have no fields of their own, as JSON pointers.
fn leaves(schema: &Value, path: String, found: &mut BTreeSet<String>) {
    match schema["properties"].as_object() {
        Some(fields) => {
            fields.iter().for_each(|(name, field)| leaves(field, format!("{path}/{name}"), found))
        }
        None if path == "/workerGroups" => leaves(&schema["items"], format!("{path}/0"), found),
        None => drop(found.insert(path)),
    }
}

#[test]
fn the_edits_change_every_field_of_the_spec() {
    let crd = json!(tidepool_api::cluster::definition());
    let mut fields = BTreeSet::new();
    leaves(
        &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        String::new(),
        &mut fields,
    );
    assert!(fields.contains("/workerGroups/0/cores"));
    let edits = edits("class");
    fields.retain(|field| edits.iter().all(|(a, b)| a.pointer(field) == b.pointer(field)));
    assert_eq!(fields, BTreeSet::new(), "add an edit for each of these");
}
