//! Notices a misspelt setting, which Spark would take for one of the job's own.

use tidepool_api::spark_conf::SparkConf;

/// Those that people write most, without `spark.`.
const COMMON: &[&str] = &[
    "app.name",
    "archives",
    "cores.max",
    "default.parallelism",
    "driver.cores",
    "driver.extraClassPath",
    "driver.extraJavaOptions",
    "driver.maxResultSize",
    "driver.memory",
    "driver.memoryOverhead",
    "dynamicAllocation.enabled",
    "dynamicAllocation.initialExecutors",
    "dynamicAllocation.maxExecutors",
    "dynamicAllocation.minExecutors",
    "executor.cores",
    "executor.extraClassPath",
    "executor.extraJavaOptions",
    "executor.instances",
    "executor.memory",
    "executor.memoryOverhead",
    "jars.packages",
    "memory.fraction",
    "memory.offHeap.enabled",
    "memory.offHeap.size",
    "network.timeout",
    "pyspark.python",
    "serializer",
    "sql.adaptive.enabled",
    "sql.ansi.enabled",
    "sql.autoBroadcastJoinThreshold",
    "sql.broadcastTimeout",
    "sql.catalogImplementation",
    "sql.extensions",
    "sql.files.maxPartitionBytes",
    "sql.session.timeZone",
    "sql.shuffle.partitions",
    "sql.sources.partitionOverwriteMode",
    "sql.warehouse.dir",
    "submit.pyFiles",
    "task.maxFailures",
];
/// A shorter key with two letters changed is as likely to be another word.
const LONG_KEY: usize = 12;

pub fn warnings(conf: &SparkConf) -> Vec<String> {
    let warning = |key: &String| {
        let rest = key.strip_prefix("spark.").filter(|rest| !COMMON.contains(rest))?;
        let slips = if rest.len() < LONG_KEY { 1 } else { 2 };
        let is_near = |known: &&&str| {
            known.len().abs_diff(rest.len()) <= slips && strsim::osa_distance(known, rest) <= slips
        };
        let meant = COMMON.iter().find(is_near)?;
        Some(format!("Spark has no setting {key:?}: did you mean spark.{meant}?"))
    };
    conf.keys().filter_map(warning).collect()
}
