//! Sorts an Application's Spark settings, which may have been written for another cluster manager.

use std::collections::BTreeMap;

use serde_json::Value;
use tidepool_common::text::{printable, starts_with_any};

use super::kubernetes_settings::{DriverPod, SHARED_IMAGE};
use crate::field::Invalid;
use crate::spark_conf::{self, AUTHENTICATE, SparkConf};
use crate::template::as_written;

pub const FILES: &str = "spark.files";
pub const ARCHIVES: &str = "spark.archives";
pub const PY_FILES: &str = "spark.submit.pyFiles";
pub const JARS: &str = "spark.jars";
pub const PACKAGES: &str = "spark.jars.packages";

/// The settings that list a job's files, each with YARN's name for it.
pub const FILE_LISTS: [(&str, &str); 4] = [
    (FILES, "spark.yarn.dist.files"),
    (ARCHIVES, "spark.yarn.dist.archives"),
    (PY_FILES, "spark.yarn.dist.pyFiles"),
    (JARS, "spark.yarn.dist.jars"),
];

/// Spark gets these, and a standalone cluster does nothing with them.
const FOR_OTHERS: &[&str] = &[
    "spark.kubernetes.",
    "spark.yarn.",
    "spark.mesos.",
    "spark.executor.memoryOverhead",
    "spark.executor.minMemoryOverhead",
];
/// Those among them that size the driver's pod.
const SIZES: &[&str] = &["spark.kubernetes.memoryOverheadFactor", "spark.yarn.driver.memoryOverhead"];
/// How many settings a warning names.
const MOST_NAMED: usize = 20;

pub(super) struct Settings {
    pub conf: SparkConf,
    pub pod: DriverPod,
    /// The keys of those that have no effect.
    pub ignored: Vec<String>,
}

impl Settings {
    pub fn sort(written: &BTreeMap<String, Value>, secret: Option<&str>) -> Result<Self, Invalid> {
        let mut kept = written.clone();
        let mut ignored: Vec<_> =
            kept.extract_if(.., |key, value| is_dropped(key, value)).map(|(key, _)| key).collect();
        let mut conf = spark_conf::for_application("spec.sparkConf", &kept)?;
        merge_yarns_lists(&mut conf);
        let pod = DriverPod::take_from(&mut conf, secret)?;
        let is_idle = |key: &&String| starts_with_any(key, FOR_OTHERS) && !SIZES.contains(&key.as_str());
        ignored.extend(conf.keys().filter(is_idle).cloned());
        ignored.sort();
        Ok(Self { conf, pod, ignored })
    }
}

/// Spark itself drops a key without `spark.`. The others would cut the driver's link to its cluster.
fn is_dropped(key: &str, value: &Value) -> bool {
    let declines_authentication = key == AUTHENTICATE && !as_written(value).eq_ignore_ascii_case("true");
    !key.starts_with("spark.") || spark_conf::is_link(key) || declines_authentication
}

pub fn merge_yarns_lists(conf: &mut SparkConf) {
    for (key, yarns) in FILE_LISTS {
        if let Some(more) = conf.remove(yarns) {
            let list = conf.remove(key).map_or(more.clone(), |list| format!("{list},{more}"));
            conf.insert(key.into(), list);
        }
    }
}

/// The one warning for the settings that have no effect, if there are any.
pub fn warning(written: &BTreeMap<String, Value>) -> Option<String> {
    let ignored = Settings::sort(written, None).ok()?.ignored;
    let name = |key: &String| {
        if key == SHARED_IMAGE { format!("{key} (for executors)") } else { printable(key, 120) }
    };
    let mut named: Vec<_> = ignored.iter().take(MOST_NAMED).map(name).collect();
    if ignored.len() > MOST_NAMED {
        named.push(format!("and {} more", ignored.len() - MOST_NAMED));
    }
    let mut message = format!("these settings have no effect here: {}", named.join(", "));
    if ignored.iter().any(|key| !key.starts_with("spark.")) {
        message += ". Spark reads only keys that start with `spark.`, and passes those of `spark.hadoop.` on to Hadoop";
    }
    if ignored.iter().any(|key| key.contains(".executor.") || key == SHARED_IMAGE) {
        message += ". Executors run on the Cluster's workers, which get their image, memory and volumes from the Cluster";
    }
    (!ignored.is_empty()).then_some(message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::typed;

    use super::*;

    #[test]
    fn what_has_no_effect_is_listed_and_only_what_would_do_harm_is_dropped() {
        let written = json!({
            "hive.exec.dynamic.partition": true, "spark.driver.host": "laptop", "spark.authenticate": false,
            "spark.yarn.queue": "etl", "spark.executor.memoryOverhead": "1g", "spark.kubernetes.driverEnv.A": "b",
            "spark.kubernetes.memoryOverheadFactor": 0.5, "spark.files": "a", "spark.yarn.dist.files": "b",
        });
        let written = typed(written);
        let Settings { conf, ignored, .. } = Settings::sort(&written, None).unwrap();
        assert_eq!(
            ignored.join(" "),
            "hive.exec.dynamic.partition spark.authenticate spark.driver.host spark.executor.memoryOverhead spark.yarn.queue"
        );
        assert_eq!(
            spark_conf::properties(&conf),
            "spark.executor.memoryOverhead=1g\nspark.files=a,b\nspark.kubernetes.memoryOverheadFactor=0.5\nspark.yarn.queue=etl\n"
        );
        assert!(warning(&written).unwrap().contains("spark.driver.host, spark.executor.memoryOverhead, "));
        assert_eq!(warning(&BTreeMap::new()), None);
    }
}
