//! What a spec may say, but is almost surely a mistake.

use tidepool_api::application::spark_mebibytes;
use tidepool_api::cluster::Policy;
use tidepool_api::quantity;
use tidepool_api::spark_conf::{self, AUTHENTICATE, SparkConf};
use tidepool_api::valid::ValidCluster;
use tidepool_common::text::starts_with_any;

use crate::cluster::access::host_network_warning;
use crate::cluster::desired::Desired;

/// Only a driver reads these, for itself and its executors.
const OF_JOBS: &[&str] = &[
    "spark.archives",
    "spark.cores.max",
    "spark.default.parallelism",
    "spark.driver.",
    "spark.dynamicAllocation.",
    "spark.eventLog.",
    "spark.executor.",
    "spark.executorEnv.",
    "spark.jars",
    "spark.kryo",
    "spark.memory.",
    "spark.pyspark.",
    "spark.python.",
    "spark.scheduler.",
    "spark.serializer",
    "spark.speculation",
    "spark.sql.",
    "spark.submit.",
    "spark.task.",
];
/// Only the master and the workers read these.
const OF_DAEMONS: &[&str] =
    &["spark.deploy.", "spark.executor.logs.rolling.", "spark.master.ui.", "spark.worker."];

pub fn warning(desired: &Desired) -> Option<String> {
    let cluster = &desired.cluster;
    let named = |conf: &SparkConf, is_stray: fn(&str) -> bool| {
        let keys: Vec<_> = conf.keys().map(String::as_str).filter(|key| is_stray(key)).take(5).collect();
        (!keys.is_empty()).then(|| keys.join(", "))
    };
    let of_jobs =
        named(&cluster.spark_conf, |key| starts_with_any(key, OF_JOBS) && !starts_with_any(key, OF_DAEMONS));
    let of_jobs = of_jobs.map(|keys| {
        format!("spec.sparkConf is for the master and the workers, and never reaches a job: move {keys} to spec.client.sparkConf")
    });
    let of_daemons = named(&cluster.client_conf, |key| starts_with_any(key, OF_DAEMONS)).map(|keys| {
        format!("spec.client.sparkConf is for jobs, and never reaches the master or a worker: move {keys} to spec.sparkConf")
    });
    let connect = desired.cluster.connect.iter().map(|connect| ("connect", &connect.server.conf));
    let sizes = [("client", &cluster.client_conf)]
        .into_iter()
        .chain(connect)
        .find_map(|settings| too_large(desired, settings));
    let all = [
        too_little_memory(desired),
        of_jobs,
        of_daemons,
        sizes,
        host_network_warning(cluster),
        exposed_secrets(cluster),
        overruled_authentication(cluster),
        sleepless_master(desired),
    ];
    let all: Vec<_> = all.into_iter().flatten().collect();
    (!all.is_empty()).then(|| all.join(". "))
}

fn exposed_secrets(cluster: &ValidCluster) -> Option<String> {
    let connect = cluster.connect.iter().flat_map(|connect| &connect.server.conf);
    let settings = cluster.spark_conf.iter().chain(&cluster.client_conf).chain(connect);
    let keys = spark_conf::exposed(settings.map(|(key, value)| (key, value.as_str())))?;
    Some(format!(
        "whoever may view this Cluster or its pods can read {keys}: pass secrets as variables from a Secret, in a podTemplate"
    ))
}

fn overruled_authentication(cluster: &ValidCluster) -> Option<String> {
    let theirs = cluster.client_conf.get(AUTHENTICATE).filter(|_| cluster.image_and_auth.authenticates())?;
    (!theirs.trim().eq_ignore_ascii_case("true"))
        .then(|| format!("spec.client.sparkConf[{AUTHENTICATE}] has no effect, since it follows spec.authentication: remove it"))
}

fn sleepless_master(desired: &Desired) -> Option<String> {
    let ValidCluster { master, autoscaler, .. } = &desired.cluster;
    master.sleep_after?;
    let field = match autoscaler.policy {
        _ if desired.spec_groups().iter().any(|group| group.min > 0) => "a worker group's min",
        Policy::Demand if autoscaler.min_free_workers > 0 => "spec.autoscaler.minFreeWorkers",
        Policy::Step if autoscaler.step.min_free_workers > 0 => "spec.autoscaler.step.minFreeWorkers",
        _ => return None,
    };
    Some(format!("spec.master.sleepAfter has no effect, since {field} keeps a worker: set that to 0"))
}

fn too_large(desired: &Desired, (field, conf): (&str, &SparkConf)) -> Option<String> {
    let groups = || desired.spec_groups().iter();
    let memory = groups().map(|group| group.memory_mib).max()?;
    let cores = groups().map(|group| group.cores).max()?;
    let read = |key: &str| conf.get(&format!("spark.executor.{key}"));
    let (key, most) = if read("memory").and_then(|text| spark_mebibytes(text)) > Some(memory) {
        ("memory", format!("{memory}Mi"))
    } else if read("cores").and_then(|text| text.trim().parse().ok()) > Some(cores) {
        ("cores", cores.to_string())
    } else {
        return None;
    };
    Some(format!(
        "spec.{field}.sparkConf[spark.executor.{key}] is more than the {most} of the largest worker, so a job that keeps \
         it gets no executor: lower it, or add a larger group"
    ))
}

fn too_little_memory(desired: &Desired) -> Option<String> {
    let cluster = &desired.cluster;
    let master = ("spec.master".to_owned(), &cluster.master.template, cluster.master.memory_mib / 5 * 3);
    let groups =
        desired.spec_groups().iter().enumerate().filter(|(_, group)| group.template.spark_memory().is_some());
    let groups =
        groups.map(|(at, group)| (format!("spec.workerGroups[{at}]"), &group.template, group.memory_mib));
    [master].into_iter().chain(groups).find_map(|(field, template, mib)| {
        let (written, bytes) = template.spark_memory().filter(|(_, bytes)| *bytes < i64::from(mib) << 20)?;
        let hint = written.strip_suffix('m').map(|number| format!(" (for Spark's {written} write {number}Mi)"));
        Some(format!(
            "{field}.podTemplate gives the spark container {written} of memory{}, but Spark may use {}: it can be \
             evicted or killed, so remove the setting or raise it",
            hint.filter(|_| bytes < 1 << 20).unwrap_or_default(),
            quantity::format("memory", i64::from(mib) << 20),
        ))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::{merged, stored_cluster};

    use super::*;

    #[test]
    fn a_setting_in_the_wrong_place_or_too_large_is_named() {
        let client = |key: &str, value: &str| json!({"client": {"sparkConf": {key: value}}});
        for (spec, message) in [
            (
                json!({"sparkConf": {"spark.executorEnv.A": 1, "spark.sql.b": 1}}),
                Some("move spark.executorEnv.A, spark.sql.b to"),
            ),
            (
                json!({"sparkConf": {"spark.executor.logs.rolling.strategy": "size", "spark.worker.timeout": 9}}),
                None,
            ),
            (client("spark.worker.timeout", "9"), Some("move spark.worker.timeout to spec.sparkConf")),
            (client("spark.executor.memory", "9g"), Some("memory] is more than the 8192Mi")),
            (client("spark.executor.memory", "8g"), None),
            (json!({"master": {"podTemplate": {"spec": {"hostNetwork": true}}}}), Some("as an ipBlock")),
            (
                client("spark.hadoop.fs.s3a.secret.key", "abc"),
                Some("can read spark.hadoop.fs.s3a.secret.key"),
            ),
            (client("spark.authenticate", "false"), Some("has no effect")),
            (client("spark.executor.cores", "5"), Some("cores] is more than the 4")),
        ] {
            let object = stored_cluster(merged(
                json!({"image": "spark", "workerGroups": [{"name": "a", "max": 1}]}),
                spec,
            ));
            let found = warning(&Desired::new(&object, Default::default()).unwrap());
            assert!(
                found
                    .as_ref()
                    .zip(message)
                    .map_or(found.is_none() == message.is_none(), |(it, message)| it.contains(message)),
                "{found:?}"
            );
        }
    }
}
