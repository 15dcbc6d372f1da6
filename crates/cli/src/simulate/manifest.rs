//! The settings of a replay, taken from a Cluster manifest.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tidepool_api::cluster::{Cluster, ClusterSpec};
use tidepool_api::valid::ValidCluster;
use tidepool_simulate::{Policy, Setup};

#[derive(Debug)]
pub struct Settings {
    pub setup: Setup,
    pub policy: Policy,
    /// What names the Cluster to kubectl.
    pub target: String,
    /// What a replay leaves out.
    pub notes: Vec<String>,
}

/// Of the one Cluster in `text`.
pub fn settings(text: &str) -> Result<Settings> {
    let documents = tidepool_common::yaml::documents(text)?;
    // `kubectl get -o yaml` wraps its objects in a List.
    let objects = documents.iter().flat_map(|document| match &document["items"] {
        Value::Array(items) => items.as_slice(),
        _ => std::slice::from_ref(document),
    });
    let ours =
        |object: &&Value| object["apiVersion"].as_str().is_some_and(|api| api.starts_with("tidepool.dev/"));
    let clusters: Vec<_> = objects.filter(ours).filter(|object| object["kind"] == "Cluster").collect();
    let [cluster] = clusters[..] else {
        bail!("it has {} Clusters of tidepool.dev, and a replay needs exactly one", clusters.len());
    };

    let mut unknown = Vec::new();
    let mut note_unknown = |path: serde_ignored::Path| unknown.push(format!("spec.{path}"));
    let spec: ClusterSpec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
        &cluster["spec"],
        &mut note_unknown,
    ))
    .map_err(|error| {
        anyhow!("spec.{}: {}", error.path().to_string().trim_start_matches('.'), error.inner())
    })?;
    ensure!(unknown.is_empty(), "a Cluster has no field {}: check the spelling", unknown.join(" or "));
    let ValidCluster { groups, autoscaler, .. } = ValidCluster::try_from(&Cluster::new("replayed", spec))?;

    let (group, others) = groups.split_first().context("spec.workerGroups is empty")?;
    let mut notes = Vec::new();
    if !others.is_empty() {
        notes.push(format!(
            "a replay has one kind of worker, so only the first group, {:?}, is used",
            group.name
        ));
    }
    let setup = Setup {
        worker_cores: group.cores,
        min: group.min,
        max: group.max,
        period: autoscaler.period,
        window: autoscaler.window,
        min_free: autoscaler.min_free_workers,
        step: autoscaler.step,
        ..Setup::default()
    };
    let word =
        |field: &str| cluster["metadata"][field].as_str().filter(|word| tidepool_api::labels::is_value(word));
    let target = word("namespace").map(|namespace| format!("-n {namespace} ")).unwrap_or_default()
        + word("name").unwrap_or("NAME");
    let policy =
        if autoscaler.policy == tidepool_api::cluster::Policy::Step { Policy::Step } else { Policy::Demand };
    Ok(Settings { setup, policy, target, notes })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn setup(text: &str) -> Result<(Setup, Vec<String>)> {
        settings(text).map(|read| (read.setup, read.notes))
    }

    const CLUSTER: &str = "apiVersion: tidepool.dev/v1alpha1
kind: Cluster
spec:
  image: spark
  autoscaler: {window: 2m, minFreeWorkers: 3, step: {slotIncrementStep: 5}}
  workerGroups: [{name: small, min: 1, max: 9, cores: 2}, {name: large, max: 4}]
";

    #[test]
    fn settings_come_from_the_first_group_and_the_autoscaler() {
        let (setup, notes) = setup(&format!("apiVersion: v1\nkind: Namespace\n---\n{CLUSTER}")).unwrap();
        assert_eq!((setup.worker_cores, setup.min, setup.max), (2, 1, 9));
        assert_eq!((setup.window, setup.min_free), (Duration::from_secs(120), 3));
        assert_eq!(setup.step.slot_increment_step, 5);
        assert!(notes[0].contains("\"small\""));
    }

    #[test]
    fn a_manifests_defaults_are_the_simulators() {
        let spec = r#"{"image": "spark", "workerGroups": [{"name": "a", "max": 200}]}"#;
        let list = format!(
            r#"{{"items": [{{"apiVersion": "tidepool.dev/v1alpha1", "kind": "Cluster", "spec": {spec}}}]}}"#
        );
        assert_eq!(setup(&list).unwrap(), (Setup::default(), Vec::new()));
    }

    #[test]
    fn a_bad_manifest_is_refused_with_its_field() {
        for (text, cause) in [
            (CLUSTER.replace("window", "windw"), "no field spec.autoscaler.windw"),
            (CLUSTER.replace("2m", "soon"), "spec.autoscaler.window"),
            (CLUSTER.replace("max: 9", "max: many"), "spec.workerGroups[0].max"),
            (CLUSTER.replace("min: 1", "min: 10"), "must not be below min"),
            (CLUSTER.replace("tidepool.dev", "postgresql.cnpg.io"), "it has 0 Clusters"),
            (format!("{CLUSTER}---\n{CLUSTER}"), "it has 2 Clusters"),
        ] {
            let message = setup(&text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
