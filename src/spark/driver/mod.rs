//! What only an application's driver knows, from its REST API.

mod executors;
mod settings;
mod stages;

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidepool_api::names::SERVER_SUFFIX;

pub use self::executors::{Placed, decommissioned, departures, forgotten, left_nothing};
pub use self::settings::{FALLBACK_PATH, PEER_DISK_LIMIT, POD_SETTING, Settings};
pub use self::stages::Stages;
use super::Unexpected;

/// What an application is doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    pub settings: Option<Settings>,
    pub stages: Option<Stages>,
    /// While no stage is active, how many jobs it has submitted so far.
    pub jobs: Option<u64>,
    /// A streaming query is active, if only waiting for data. It shows only with `spark.sql.streaming.metricsEnabled`.
    pub streams: bool,
    /// A barrier stage waits for task slots. Spark does not say for how many.
    pub barrier_waits: bool,
    /// The last stage that failed did so because the executors' Python is not the driver's.
    pub other_python: bool,
    /// Executors that have gone, and whose files the driver has forgotten along with their fenced worker.
    pub forgotten: BTreeSet<Placed>,
    /// Executors that have gone, and first moved their shuffle files to a shared path.
    pub moved: BTreeSet<Placed>,
    /// Executors that have gone, and left neither shuffle files nor cached blocks on disk.
    pub left_nothing: BTreeSet<u32>,
}

const UNEXPECTED: Unexpected = Unexpected("from a Spark driver's REST API");

fn json<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Unexpected> {
    serde_json::from_slice(reply).map_err(|_| UNEXPECTED)
}

impl Work {
    pub fn moves_shuffle_files(&self) -> bool {
        self.settings.as_ref().is_some_and(|settings| settings.moves_shuffle_files)
    }

    pub fn is_of_server(&self) -> bool {
        self.settings
            .as_ref()
            .and_then(|settings| settings.pod.as_ref())
            .is_some_and(|pod| pod.ends_with(SERVER_SUFFIX))
    }
}

/// Reads `/metrics/json/`. Unlike the list of jobs, it counts one that Spark has yet to start.
pub fn jobs(reply: &[u8]) -> Option<u64> {
    let metrics: serde_json::Value = json(reply).ok()?;
    let mut gauges = metrics["gauges"].as_object()?.iter();
    gauges.find(|(name, _)| name.ends_with(".DAGScheduler.job.allJobs"))?.1["value"].as_u64()
}

/// Reads the same.
pub fn streams(reply: &[u8]) -> Option<bool> {
    let metrics: serde_json::Value = json(reply).ok()?;
    Some(metrics["gauges"].as_object()?.keys().any(|name| name.contains(".driver.spark.streaming.")))
}

/// Reads `/executors/driver/threads`. A job whose barrier stage lacks slots is in no list, and is tried again every
/// 15 s by a timer. While no stage is active, that timer has nothing else to wait for.
pub fn barrier_waits(reply: &[u8]) -> Result<bool, Unexpected> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Thread {
        thread_name: String,
        thread_state: String,
    }
    let is_timer = |thread: &Thread| {
        thread.thread_name == "dag-scheduler-message" && thread.thread_state == "TIMED_WAITING"
    };
    Ok(json::<Vec<Thread>>(reply)?.iter().any(is_timer))
}

/// Reads `/stages?status=failed`, which has the newest first.
pub fn other_python(reply: &[u8]) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Stage {
        failure_reason: Option<String>,
    }
    let last = json::<Vec<Stage>>(reply).ok().and_then(|stages| stages.into_iter().next()?.failure_reason);
    last.is_some_and(|reason| reason.contains("Python in worker has different version"))
}

#[cfg(test)]
mod tests {
    use tidepool_scaling::autoscaler::packing::Devices;
    use tidepool_testkit::recording;

    use super::*;

    fn recorded(name: &str) -> [Vec<u8>; 2] {
        ["3.5.10", "4.1.2"].map(|version| recording(&format!("{version}/driver-{name}.json")).into_bytes())
    }

    #[test]
    fn tasks_are_joined_with_their_profile() {
        for (environment, stages) in recorded("environment").iter().zip(recorded("stages-profile")) {
            let settings = Settings::parse(environment).unwrap();
            let stages = Stages::parse(&stages).unwrap();
            let [(id, tasks)] = Vec::from_iter(stages.runnable)[..] else { panic!("one stage is active") };
            let profile = &settings.profiles[&id];
            let gpus = |count| Devices::from([("gpu".into(), count)]);
            assert!(tasks > 0 && stages.has_running_tasks);
            assert_eq!(
                (profile.cores, profile.memory_mib, &profile.devices),
                (Some(1), Some(600), &Some(gpus(1)))
            );
            assert_eq!((settings.executors, profile.tasks_at_once(8, &gpus(2))), ((0, 3), 2));
        }
    }

    #[test]
    fn a_barrier_stage_that_waits_shows_in_the_drivers_threads() {
        for (waiting, working) in recorded("threads-barrier").iter().zip(recorded("threads")) {
            assert_eq!((barrier_waits(waiting), barrier_waits(&working)), (Ok(true), Ok(false)));
        }
        assert_eq!(recorded("metrics-barrier").map(|reply| jobs(&reply)), [Some(1); 2]);
    }

    #[test]
    fn a_fence_makes_the_driver_forget_only_what_was_written_before_its_executor_left() {
        for reply in recorded("allexecutors-fenced") {
            let numbers =
                |reply: &[u8]| Vec::from_iter(forgotten(reply).unwrap().iter().map(|(number, _)| *number));
            assert_eq!(numbers(&reply), [0, 1]);
            let mut executors: serde_json::Value = json(&reply).unwrap();
            executors[0]["removeTime"] = "2100-01-01T00:00:00.000GMT".into();
            assert_eq!(numbers(executors.to_string().as_bytes()), [1]);
        }
    }

    #[test]
    fn an_executor_that_wrote_nothing_may_have_been_handed_anothers_files() {
        for reply in recorded("allexecutors-fenced") {
            assert_eq!(Vec::from_iter(departures(&reply).unwrap().into_values()), [true, true]);
        }
    }

    #[test]
    fn another_python_is_told_from_other_failures() {
        let reply = recording("4.1.2/driver-stages-python.json");
        assert!(other_python(reply.as_bytes()));
        assert!(
            !other_python(reply.replace("different version", "a cold").as_bytes()) && !other_python(b"[]")
        );
    }
}
