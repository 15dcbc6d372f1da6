//! The master's `/json/`: one snapshot of its workers, applications and drivers.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer};

use super::Unexpected;
use crate::api::reason::{Explanation, Reason};
use crate::text::printable;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Master {
    pub workers: Vec<Worker>,
    /// Oldest first, as the master serves them. It lists them in no order.
    #[serde(rename = "activeapps", deserialize_with = "applications")]
    pub applications: Vec<Application>,
    /// Likewise.
    #[serde(rename = "activedrivers", deserialize_with = "drivers")]
    pub drivers: Vec<Driver>,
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
    pub state: Standing,
}

/// Ordered so that, of several entries for one address, the greatest is the worker that is there now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Standing {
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
    pub state: Progress,
    #[serde(rename = "duration")]
    pub age_millis: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Progress {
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
    pub state: Progress,
    pub cores: u32,
    #[serde(rename = "memory")]
    pub memory_mib: u32,
    /// The worker's ID, or the word `None`.
    pub worker: String,
}

fn applications<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Application>, D::Error> {
    oldest_first(deserializer, |application: &Application| &application.id)
}

fn drivers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Driver>, D::Error> {
    oldest_first(deserializer, |driver: &Driver| &driver.id)
}

/// IDs, which end in a counter, order those that started in the same millisecond.
fn oldest_first<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
    id: fn(&T) -> &String,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    struct Started<T> {
        /// A number for an application, and a string for a driver.
        #[serde(default)]
        starttime: serde_json::Value,
        #[serde(flatten)]
        entry: T,
    }
    let millis = |time: &serde_json::Value| time.as_i64().or_else(|| time.as_str()?.parse().ok());
    let mut all = Vec::<Started<T>>::deserialize(deserializer)?;
    all.sort_by(|a, b| (millis(&a.starttime), id(&a.entry)).cmp(&(millis(&b.starttime), id(&b.entry))));
    Ok(all.into_iter().map(|started| started.entry).collect())
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<IpAddr>, D::Error> {
    Ok(String::deserialize(deserializer)?.trim_matches(['[', ']']).parse().ok())
}

fn shown<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(printable(&String::deserialize(deserializer)?, 100))
}

impl Master {
    /// Refuses the word of a master that is not `ALIVE`: while recovering it shows busy workers as empty.
    pub fn parse(reply: &[u8]) -> Result<Self, Explanation> {
        let master: Self = serde_json::from_slice(reply)
            .map_err(|_| Reason::BadReply.because(Unexpected("a Spark master's JSON status").to_string()))?;
        if master.status != "ALIVE" {
            return Err(
                Reason::MasterNotAlive.because(format!("the master is {}", printable(&master.status, 40)))
            );
        }
        Ok(master)
    }

    /// The workers that have not died.
    pub fn not_dead(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| worker.state != Standing::Dead)
    }

    pub fn alive(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| worker.state == Standing::Alive)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Application> {
        self.applications.iter().filter(|application| application.state == Progress::Waiting)
    }
}
