//! The master's `/json/`: one snapshot of its workers, applications and drivers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::text::printable;
use tidepool_scaling::autoscaler::packing::Devices;

use super::Unexpected;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Reply")]
pub struct Master {
    pub workers: Vec<Worker>,
    /// Oldest first, as the master serves them. It lists them in no order.
    pub applications: Vec<Application>,
    /// Likewise.
    pub drivers: Vec<Driver>,
    /// By an application's ID, those that each of its executors needs.
    devices: BTreeMap<String, Devices>,
    /// Whether it has been given any driver since it started.
    pub has_had_drivers: bool,
    status: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Worker {
    pub id: String,
    /// `None` for a worker that registered under a name, which none of ours does.
    #[serde(deserialize_with = "address")]
    pub host: Option<IpAddr>,
    pub cores: u32,
    /// Stale once the worker is fenced.
    #[serde(rename = "coresused")]
    pub cores_used: u32,
    #[serde(rename = "memory")]
    pub memory_mib: u32,
    #[serde(rename = "memoryused")]
    pub memory_used_mib: u32,
    pub state: WorkerStatus,
    #[serde(rename = "resourcesfree", default, deserialize_with = "device_counts")]
    pub devices_free: Devices,
}

/// Ordered so that, of several entries for one address, the greatest is the worker that is there now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum WorkerStatus {
    Dead,
    Unknown,
    Decommissioned,
    Alive,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Application {
    pub id: String,
    #[serde(deserialize_with = "shown")]
    pub name: String,
    #[serde(deserialize_with = "shown")]
    pub user: String,
    /// What it was granted, not what it asked for.
    pub cores: u32,
    #[serde(rename = "memoryperexecutor")]
    pub executor_memory_mib: u32,
    pub state: AppState,
    #[serde(rename = "duration")]
    pub age_millis: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum AppState {
    /// An application that never had an executor. It says nothing about demand.
    Waiting,
    /// A driver that waits for a worker.
    Submitted,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Driver {
    pub id: String,
    pub state: AppState,
    pub cores: u32,
    #[serde(rename = "memory")]
    pub memory_mib: u32,
    /// The worker's ID, or the word `None`.
    pub worker: String,
}

#[derive(Deserialize)]
struct Reply {
    workers: Vec<Worker>,
    activeapps: Vec<Value>,
    activedrivers: Vec<Value>,
    #[serde(default)]
    completeddrivers: Vec<IgnoredAny>,
    status: String,
}

impl From<Reply> for Master {
    fn from(mut reply: Reply) -> Self {
        let text = |entry: &Value, field: &str| entry[field].as_str().unwrap_or_default().to_owned();
        for list in [&mut reply.activeapps, &mut reply.activedrivers] {
            // A number for an application, and a string for a driver. IDs end in a counter, which breaks ties.
            let millis = |time: &Value| time.as_i64().or_else(|| time.as_str()?.parse().ok());
            list.sort_by_cached_key(|entry| (millis(&entry["starttime"]), text(entry, "id")));
        }
        let needed = reply.activeapps.iter().filter_map(|entry| {
            let amount =
                |device: &Value| Some((text(device, "name"), device["amount"].as_u64()?.try_into().ok()?));
            let list = entry["resourcesperexecutor"].as_array().filter(|list| !list.is_empty())?;
            Some((text(entry, "id"), list.iter().filter_map(amount).collect()))
        });
        // Users choose most of what an entry says. One that makes no sense still lives, and hides no other.
        let application = |entry: &Value| {
            Application::deserialize(entry).unwrap_or_else(|_| Application {
                id: text(entry, "id"),
                name: printable(&text(entry, "name"), 100),
                user: printable(&text(entry, "user"), 100),
                cores: u32::deserialize(&entry["cores"]).unwrap_or(0),
                executor_memory_mib: 0,
                state: AppState::Other,
                age_millis: 0,
            })
        };
        let driver = |entry: &Value| {
            let id = text(entry, "id");
            let worker = text(entry, "worker");
            Driver::deserialize(entry).unwrap_or(Driver {
                id,
                state: AppState::Other,
                cores: 0,
                memory_mib: 0,
                worker,
            })
        };
        Self {
            devices: needed.collect(),
            applications: reply.activeapps.iter().map(application).collect(),
            drivers: reply.activedrivers.iter().map(driver).collect(),
            has_had_drivers: !(reply.activedrivers.is_empty() && reply.completeddrivers.is_empty()),
            workers: reply.workers,
            status: reply.status,
        }
    }
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<IpAddr>, D::Error> {
    Ok(String::deserialize(deserializer)?.trim_matches(['[', ']']).parse().ok())
}

fn device_counts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Devices, D::Error> {
    #[derive(Deserialize)]
    struct Device {
        addresses: Vec<IgnoredAny>,
    }
    let devices = BTreeMap::<String, Device>::deserialize(deserializer)?;
    Ok(devices.into_iter().map(|(name, device)| (name, device.addresses.len() as u32)).collect())
}

fn shown<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(printable(&String::deserialize(deserializer)?, 100))
}

impl Worker {
    pub fn free_cores(&self) -> u32 {
        self.cores.saturating_sub(self.cores_used)
    }

    pub fn free_memory_mib(&self) -> u32 {
        self.memory_mib.saturating_sub(self.memory_used_mib)
    }
}

impl Master {
    /// Refuses the word of a master that is not `ALIVE`: while recovering it shows busy workers as empty.
    pub fn parse(reply: &[u8]) -> Result<Self, Explanation> {
        let master: Self = serde_json::from_str(&String::from_utf8_lossy(reply))
            .map_err(|_| Reason::BadReply.because(Unexpected("a Spark master's JSON status").to_string()))?;
        if master.status != "ALIVE" {
            return Err(
                Reason::MasterNotAlive.because(format!("the master is {}", printable(&master.status, 40)))
            );
        }
        Ok(master)
    }

    /// Those that each executor of the application with this ID needs.
    pub fn devices(&self, id: &str) -> Devices {
        self.devices.get(id).cloned().unwrap_or_default()
    }

    /// The workers that have not died.
    pub fn not_dead(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| worker.state != WorkerStatus::Dead)
    }

    pub fn alive(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| worker.state == WorkerStatus::Alive)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Application> {
        self.applications.iter().filter(|application| application.state == AppState::Waiting)
    }
}
