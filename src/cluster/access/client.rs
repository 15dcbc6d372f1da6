//! The settings that make a driver a good citizen of an elastic cluster.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde_json::json;
use tidepool_api::names::{self, BLOCK_MANAGER_PORT, DRIVER_PORT, PORT_RETRIES, WAKE_PORT, WAKE_SUFFIX};
use tidepool_api::spark_conf::{AUTHENTICATE, CORES_MAX, EXECUTOR_CORES, SparkConf, count, properties};
use tidepool_wire::key::digest;

use super::secrets;
use crate::cluster::children::{Built, Child};
use crate::cluster::desired::BuildContext;
use crate::cluster::{shared, shuffle, warehouse};
use crate::pods::gateway::archive_address;
use crate::pods::{guard, keys, redaction, strings};

/// Where an agent in a pod of the user's own finds the archive's address.
pub const ARCHIVE_KEY: &str = "archive";
const SPARKS_EXECUTOR_MIB: u32 = 1024;

/// What the ConfigMap and the Secret both have.
pub fn files(context: &BuildContext, settings: &SparkConf) -> BTreeMap<String, String> {
    let mut settings = settings.clone();
    // Our own drivers are admitted only once the master is awake.
    if context.cluster.master.sleep_after.is_some() {
        let url = format!("http://{}:{WAKE_PORT}/", context.cluster.service_host(WAKE_SUFFIX));
        settings.insert("spark.tidepool.wake.gateway".into(), url);
    }
    let mut files = strings([
        ("spark-defaults.conf", &*properties(&settings)),
        ("spark-env.sh", include_str!("spark-env.sh")),
        (guard::PYTHON_HOOK_KEY, guard::PYTHON_HOOK),
    ]);
    let archive = format!("http://{}", archive_address(context.cluster));
    files.extend(context.cluster.history.as_ref().map(|_| (ARCHIVE_KEY.into(), archive)));
    files
}

/// Our own pods mount it. It changes whenever the Cluster's Secrets must, and they are written first.
pub fn config_map(context: &BuildContext, child: Child) -> Built {
    let (root_key, uid) = (&context.config.root_key, &context.cluster.uid);
    let mut files = files(context, &settings(context, &SparkConf::new()));
    let lost = context.keys().filter(|keys| !root_key.has_made(uid, keys));
    let successor = lost.map(|keys| root_key.key_set(uid, &keys.rotation).digest);
    files.insert(keys::SUCCESSOR_KEY.into(), successor.unwrap_or_default());
    files.insert(keys::OPERATOR_DIGEST_KEY.into(), digest(root_key.operator_key(uid)));
    if context.cluster.connect.is_some() {
        files.extend(strings(shared::CLIENT_FILES));
    }
    let mut jars = vec![(guard::JAR_KEY, guard::JAR), (keys::FILTER_JAR_KEY, keys::FILTER_JAR)];
    jars.extend(context.cluster.own_metastore().map(|_| (warehouse::JAR_KEY, warehouse::JAR)));
    let binary_data =
        Some(jars.into_iter().map(|(key, jar)| (key.into(), ByteString(jar.to_vec()))).collect());
    let secrets = digest(json!(secrets::build(context)).to_string());
    let metadata =
        ObjectMeta { annotations: Some(strings([(names::SECRETS, &secrets)])), ..Default::default() };
    child.manifest(context, ConfigMap { metadata, data: Some(files), binary_data, immutable: None })
}

/// The most cores that the master gives a job with these `settings`.
pub fn core_cap(context: &BuildContext, settings: &SparkConf) -> Option<u32> {
    count(settings, CORES_MAX).or(count(&context.cluster.spark_conf, "spark.deploy.defaultCores"))
}

/// Our defaults, the Cluster's client settings over them, and the `job`'s own over those.
pub fn settings(context: &BuildContext, job: &SparkConf) -> SparkConf {
    let cluster = context.cluster;
    // The defaults fit every group.
    let cores = context.offered().map(|group| group.cores).min().unwrap_or(1);
    let memory = context.offered().map(|group| group.memory_mib).fold(SPARKS_EXECUTOR_MIB, u32::min);
    let mut settings = strings([
        ("spark.master", &cluster.master_url()),
        ("spark.master.rest.enabled", "false"),
        ("spark.driver.port", &DRIVER_PORT.to_string()),
        ("spark.blockManager.port", &BLOCK_MANAGER_PORT.to_string()),
        ("spark.port.maxRetries", &PORT_RETRIES.to_string()),
        (EXECUTOR_CORES, &cores.to_string()),
        ("spark.executor.memory", &format!("{memory}m")),
        ("spark.dynamicAllocation.enabled", "true"),
        ("spark.dynamicAllocation.executorIdleTimeout", "60s"),
        // By default, tracked shuffles keep an executor for ever. So does cached data, and that stays so: it may
        // be a local checkpoint, which cannot be computed again.
        ("spark.dynamicAllocation.shuffleTracking.timeout", "30m"),
        ("spark.shuffle.service.enabled", &cluster.shuffle_service().to_string()),
        ("spark.dynamicAllocation.shuffleTracking.enabled", &(!cluster.shuffle_service()).to_string()),
        // An executor on a fenced worker hands over its blocks and leaves.
        ("spark.decommission.enabled", "true"),
        ("spark.storage.decommission.enabled", "true"),
        ("spark.storage.decommission.replicationReattemptInterval", "5s"),
        ("spark.storage.decommission.rddBlocks.enabled", "true"),
        ("spark.storage.decommission.shuffleBlocks.enabled", "true"),
    ]);
    settings.insert(redaction::SETTING.into(), redaction::PATTERN.into());
    settings.extend(cluster.client_conf.clone());
    shuffle::use_shared_path(cluster, &mut settings);
    settings.extend(job.clone());
    if context.image_and_auth.authenticates() {
        settings.insert(AUTHENTICATE.into(), "true".into());
        // Otherwise a driver serves its job's files to anyone. The guard does the same where Spark lacks this setting.
        settings.insert("spark.network.auth.requireAuthForStreamRequests".into(), "true".into());
    }
    if let Some(key_set) = context.keys() {
        keys::close_pages(&mut settings, key_set);
    }
    // The master grants only whole executors, so a cap below the default size would get none.
    if !job.contains_key(EXECUTOR_CORES)
        && let Some(cap) = core_cap(context, &settings)
        && count(&settings, EXECUTOR_CORES).is_some_and(|size| size > cap)
    {
        settings.insert(EXECUTOR_CORES.into(), cap.to_string());
    }
    settings
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    /// A driver on a worker would inherit the plug-in's name from its submitter, but not the jar.
    #[test]
    fn a_driver_of_ones_own_loads_the_guard_only_in_client_mode() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("own.conf"), "spark.submit.deployMode  cluster\n").unwrap();
        let loads_guard = |arguments: &str| {
            let script = format!("{}\necho \"$SPARK_SUBMIT_OPTS\"", include_str!("spark-env.sh"));
            let output = Command::new("bash")
                .args(["-c", &script, "spark-class", "SparkSubmit"])
                .args(arguments.split(' '))
                .current_dir(&folder)
                .env("SPARK_CONF_DIR", folder.path())
                .env("TMPDIR", folder.path())
                .output();
            String::from_utf8(output.unwrap().stdout).unwrap().contains("-javaagent:")
        };
        assert!(!loads_guard("job.py"), "there is no jar yet");
        std::fs::write(folder.path().join("guard.jar"), "").unwrap();
        assert!(loads_guard("job.py"), "the ConfigMap has the jar as it is");
        std::fs::rename(folder.path().join("guard.jar"), folder.path().join("guard.jar.base64")).unwrap();
        for (arguments, is_loaded) in [
            ("job.py", true),
            ("job.py --deploy-mode cluster", true),
            ("--deploy-mode cluster job.jar", false),
            ("--conf spark.submit.deployMode=cluster job.jar", false),
            ("--properties-file own.conf job.jar", false),
            ("--properties-file=own.conf --deploy-mode client job.jar", true),
        ] {
            assert_eq!(loads_guard(arguments), is_loaded, "{arguments}");
        }
    }
}
