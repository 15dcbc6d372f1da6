//! Makes a job's sizes mean what they mean on YARN and Kubernetes.

use tidepool_api::application::spark_mebibytes;
use tidepool_api::spark_conf::{
    CORES_MAX, EXECUTOR_CORES, OVERHEAD_FACTORS, SparkConf, count, overhead_factor,
};

const LEAST_OVERHEAD_MIB: u32 = 384;
const DYNAMIC: &str = "spark.dynamicAllocation.enabled";
const MOST_EXECUTORS: &str = "spark.dynamicAllocation.maxExecutors";

/// What a driver's pod requests on top of its heap.
pub fn driver_overhead_mib(conf: &SparkConf, main: &str, heap_mib: u32) -> u32 {
    let size = |key: &str| spark_mebibytes(conf.get(key)?);
    if let Some(overhead) = size("spark.driver.memoryOverhead").or(size("spark.yarn.driver.memoryOverhead")) {
        return overhead;
    }
    let is_jvm_alone = ![".py", ".R", ".r"].iter().any(|ending| main.ends_with(ending));
    let factor = OVERHEAD_FACTORS.iter().find_map(|key| overhead_factor(conf.get(*key)?));
    let share = f64::from(heap_mib) * factor.unwrap_or(if is_jvm_alone { 0.1 } else { 0.4 });
    (share as u32).max(size("spark.driver.minMemoryOverhead").unwrap_or(LEAST_OVERHEAD_MIB))
}

/// Makes `--num-executors` a limit in `settings`, which have the `job`'s own over the Cluster's. A job that itself turns
/// dynamic allocation on means only the number to start with.
pub fn limit_executors(settings: &mut SparkConf, job: &SparkConf) {
    let Some(executors) = count(job, "spark.executor.instances") else { return };
    let is_dynamic = settings.get(DYNAMIC).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    if !is_dynamic && !job.contains_key(CORES_MAX) {
        let cores = executors.saturating_mul(count(settings, EXECUTOR_CORES).unwrap_or(1));
        let cores = count(settings, CORES_MAX).map_or(cores, |clusters_cap| clusters_cap.min(cores));
        settings.insert(CORES_MAX.into(), cores.to_string());
    }
    if is_dynamic && !job.contains_key(DYNAMIC) && !job.contains_key(MOST_EXECUTORS) {
        // Spark refuses a limit below either of these.
        let floors = ["min", "initial"]
            .map(|which| count(settings, &format!("spark.dynamicAllocation.{which}Executors")));
        settings.insert(
            MOST_EXECUTORS.into(),
            floors.into_iter().flatten().fold(executors, u32::max).to_string(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conf(settings: &str) -> SparkConf {
        let pairs = settings.split_whitespace().filter_map(|setting| setting.split_once('='));
        pairs.map(|(key, value)| (format!("spark.{key}"), value.into())).collect()
    }

    #[test]
    fn a_drivers_overhead_follows_sparks_settings() {
        for (settings, main, mib) in [
            ("", "a.jar", 409),
            ("", "a.py", 1638),
            ("", "a.R", 1638),
            ("kubernetes.memoryOverheadFactor=0.25", "a.py", 1024),
            ("kubernetes.memoryOverheadFactor=0.25 driver.memoryOverheadFactor=0.5", "a.jar", 2048),
            ("driver.minMemoryOverhead=1g", "a.jar", 1024),
            ("driver.memoryOverhead=100m driver.memoryOverheadFactor=0.5", "a.jar", 100),
        ] {
            assert_eq!(driver_overhead_mib(&conf(settings), main, 4096), mib, "{settings} {main}");
        }
    }

    #[test]
    fn a_number_of_executors_is_a_limit_unless_the_job_has_another() {
        for (job, added) in [
            ("", "dynamicAllocation.maxExecutors=3"),
            ("dynamicAllocation.minExecutors=5", "dynamicAllocation.maxExecutors=5"),
            ("dynamicAllocation.enabled=false", "cores.max=12"),
            ("dynamicAllocation.enabled=false cores.max=4", ""),
            ("dynamicAllocation.enabled=true", ""),
            ("dynamicAllocation.maxExecutors=9", ""),
        ] {
            let job = format!("executor.instances=3 {job}");
            let all = format!("dynamicAllocation.enabled=true executor.cores=4 {job}");
            let mut settings = conf(&all);
            limit_executors(&mut settings, &conf(&job));
            assert_eq!(settings, conf(&format!("{all} {added}")), "{job}");
        }
    }
}
