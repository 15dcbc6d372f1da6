//! The settings that make a driver a good citizen of an elastic cluster.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use tidepool_api::names::{BLOCK_MANAGER_PORT, DRIVER_PORT, PORT_RETRIES};
use tidepool_api::spark_conf::{CORES_MAX, EXECUTOR_CORES, SparkConf, count, properties};

use crate::cluster::children::{Built, Child};
use crate::cluster::desired::BuildContext;
use crate::pods::gateway::archive_address;
use crate::pods::{guard, strings};

const SPARKS_EXECUTOR_MIB: u32 = 1024;

pub fn config_map(context: &BuildContext, child: Child) -> Built {
    let defaults = properties(&settings(context, &SparkConf::new()));
    let mut files = strings([
        ("spark-defaults.conf", &*defaults),
        ("spark-env.sh", include_str!("spark-env.sh")),
        (guard::PYTHON_HOOK_KEY, guard::PYTHON_HOOK),
    ]);
    let archive = format!("http://{}", archive_address(context.cluster));
    files.extend(context.cluster.history.as_ref().map(|_| ("archive".into(), archive)));
    // Our own drivers mount it, and `spark-env.sh` has any other driver load it.
    let binary_data = Some([(guard::JAR_KEY.into(), ByteString(guard::JAR.to_vec()))].into());
    child.manifest(context, ConfigMap { data: Some(files), binary_data, ..Default::default() })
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
    if context.image_and_auth.auth.is_some() {
        settings.insert("spark.authenticate".into(), "true".into());
    }
    settings.extend(cluster.client_conf.clone());
    settings.extend(job.clone());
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
                .output();
            String::from_utf8(output.unwrap().stdout).unwrap().contains("-javaagent:")
        };
        assert!(!loads_guard("job.py"), "there is no jar yet");
        std::fs::write(folder.path().join("guard.jar"), "").unwrap();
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
