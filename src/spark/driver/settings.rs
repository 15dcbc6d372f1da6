//! A driver's settings and resource profiles.

use std::collections::BTreeMap;

use serde::Deserialize;
use tidepool_scaling::autoscaler::packing::Devices;

use super::{UNEXPECTED, json};
use crate::spark::Unexpected;

/// The setting by which an Application's driver names its pod.
pub const POD_SETTING: &str = "spark.tidepool.pod";
/// The path to which an executor that leaves may move its shuffle files.
pub const FALLBACK_PATH: &str = "spark.storage.decommission.fallbackStorage.path";
/// How much of those another executor takes first.
pub const PEER_DISK_LIMIT: &str = "spark.storage.decommission.shuffleBlocks.maxDiskSize";
/// What a profile can ask for that is no device.
const BUILT_IN: &[&str] = &["cores", "memory", "memoryOverhead", "offHeap", "pyspark.memory"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecutorSize {
    /// `None` when `spark.executor.cores` is not set, and an executor takes all its worker's free cores.
    pub cores: Option<u32>,
    pub cores_per_task: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub size: ExecutorSize,
    /// The bounds of dynamic allocation, which hold for each profile apart.
    pub executors: (u32, u32),
    /// The share of its backlog that it asks executors for. `None` if its ramp is slower than Spark's own, on purpose.
    pub allocation_ratio: Option<f64>,
    /// By ID, beside the default.
    pub profiles: BTreeMap<u32, Profile>,
    /// The pod that it says it runs in, if it is an Application's.
    pub pod: Option<String>,
    /// An executor that leaves in good order moves all of its shuffle files off its worker.
    pub moves_shuffle_files: bool,
}

/// What it leaves out is as in the default profile.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub cores: Option<u32>,
    pub memory_mib: Option<u32>,
    pub devices: Option<Devices>,
    /// What a task takes of each resource.
    task: BTreeMap<String, f64>,
}

impl Settings {
    /// Reads `/environment`.
    pub fn parse(reply: &[u8]) -> Result<Self, Unexpected> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Environment {
            spark_properties: Vec<(String, String)>,
            #[serde(default)]
            resource_profiles: Vec<Listed>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listed {
            id: u32,
            executor_resources: BTreeMap<String, Amount>,
            task_resources: BTreeMap<String, Amount>,
        }
        #[derive(Deserialize)]
        struct Amount {
            amount: f64,
        }
        let environment: Environment = json(reply)?;
        // A driver serves an empty environment until it has posted the real one.
        if environment.spark_properties.is_empty() {
            return Err(UNEXPECTED);
        }
        let text =
            |name: &str| Some(environment.spark_properties.iter().find(|(key, _)| key == name)?.1.trim());
        let number = |name: &str| text(name)?.parse().ok().filter(|number| *number > 0);
        let dynamic = |name: &str| text(&format!("spark.dynamicAllocation.{name}"));
        let is_hasty = ["schedulerBacklogTimeout", "sustainedSchedulerBacklogTimeout"]
            .iter()
            .all(|name| dynamic(name).is_none_or(|time| ["1", "1s"].contains(&time)));
        let profile = |listed: &Listed| {
            let amounts = listed
                .executor_resources
                .iter()
                .map(|(name, resource)| (name.clone(), resource.amount as u32));
            let mut devices: Devices = amounts.collect();
            let cores = devices.get("cores").copied();
            let memory_mib = devices.get("memory").copied();
            devices.retain(|name, _| !BUILT_IN.contains(&name.as_str()));
            let devices = Some(devices).filter(|_| !listed.executor_resources.is_empty());
            let task = listed
                .task_resources
                .iter()
                .map(|(name, resource)| (name.clone(), resource.amount))
                .collect();
            (listed.id, Profile { cores, memory_mib, devices, task })
        };
        Ok(Self {
            pod: text(POD_SETTING).map(|name| tidepool_common::text::printable(name, 253)),
            moves_shuffle_files: text(FALLBACK_PATH).is_some()
                && text(PEER_DISK_LIMIT) == Some("0")
                && [
                    "spark.decommission",
                    "spark.storage.decommission",
                    "spark.storage.decommission.shuffleBlocks",
                ]
                .iter()
                .all(|part| text(&format!("{part}.enabled")) == Some("true")),
            size: ExecutorSize {
                cores: number("spark.executor.cores"),
                cores_per_task: number("spark.task.cpus").unwrap_or(1),
            },
            executors: (
                number("spark.dynamicAllocation.minExecutors").unwrap_or(0),
                number("spark.dynamicAllocation.maxExecutors").unwrap_or(u32::MAX),
            ),
            allocation_ratio: dynamic("executorAllocationRatio")
                .unwrap_or("1")
                .parse()
                .ok()
                .filter(|_| is_hasty),
            profiles: environment
                .resource_profiles
                .iter()
                .filter(|listed| listed.id != 0)
                .map(profile)
                .collect(),
        })
    }
}

impl Profile {
    /// How many of its tasks an executor with these cores and devices runs at once.
    pub fn tasks_at_once(&self, cores: u32, devices: &Devices) -> u32 {
        let slots = |(name, each): (&String, &f64)| {
            let has = if name == "cpus" { cores } else { *devices.get(name)? };
            Some((f64::from(has) / each) as u32)
        };
        self.task.iter().filter_map(slots).fold(cores, u32::min).max(1)
    }
}
