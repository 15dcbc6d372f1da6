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
    "pyspark.python",
    "serializer",
    "sql.adaptive.enabled",
    "sql.ansi.enabled",
    "sql.extensions",
    "sql.session.timeZone",
    "sql.shuffle.partitions",
    "sql.warehouse.dir",
    "submit.pyFiles",
];
const MOST_SLIPS: usize = 2;

pub fn warnings(conf: &SparkConf) -> Vec<String> {
    let warning = |key: &String| {
        let rest = key.strip_prefix("spark.").filter(|rest| !COMMON.contains(rest))?;
        let is_near = |known: &&&str| {
            known.len().abs_diff(rest.len()) <= MOST_SLIPS && strsim::osa_distance(known, rest) <= MOST_SLIPS
        };
        let meant = COMMON.iter().find(is_near)?;
        Some(format!("Spark has no setting {key:?}: did you mean spark.{meant}?"))
    };
    conf.keys().filter_map(warning).collect()
}
