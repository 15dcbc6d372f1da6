//! What the master, the workers and the drivers say, parsed once into our own types; and the fence.
//!
//! ```text
//! master  /json/            workers, applications, drivers    master.rs
//!         /app/?appId=…     what an application asks for      application.rs
//!         /proxy/…          what only its driver knows        driver/
//! worker  /json/            what really runs there            worker.rs
//!         /log/?…           why an executor ended             exit.rs
//! driver  /api/v1/…         whether the master has lost it    unlisted.rs
//! ```
//!
//! The parsers are pure. `poller.rs` does the asking.

mod abridged;
pub mod application;
pub mod driver;
mod drivers;
pub mod exit;
pub mod master;
mod pages;
pub mod poller;
pub mod stage;
#[cfg(test)]
mod tests;
pub mod unlisted;
pub mod worker;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use tidepool_api::reason::Explanation;
use tidepool_client::pods::PodView;
use tidepool_wire::agent::Blocks;

/// One look at an `ALIVE` master and what hangs off it. Whatever is missing from it is unknown.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// When the master was asked. Everything here is at least this new, drivers' reports aside.
    pub at: Timestamp,
    pub master: master::Master,
    /// By application ID. An application that is missing here could not be read.
    pub applications: BTreeMap<String, application::Page>,
    /// By application ID, for those drivers that were asked and answered.
    pub work: BTreeMap<String, driver::Work>,
    /// Workers' own pages. A fenced worker's was fetched after the master's.
    pub workers: BTreeMap<IpAddr, worker::Page>,
    /// What the agent sees on the disks of empty workers, asked after they were seen to be empty.
    pub disks: BTreeMap<IpAddr, Blocks>,
    /// By pod UID, for running drivers that no application of the master's has named.
    pub unlisted: BTreeMap<String, unlisted::Finding>,
    /// The fenced and empty workers whose agents have no output left to ship.
    pub shipped: BTreeSet<IpAddr>,
    /// Why this snapshot is good enough to grow on, but not to stop a worker on.
    pub doubt: Option<Explanation>,
}

impl Snapshot {
    /// A look at the master alone.
    pub fn new(at: Timestamp, master: master::Master) -> Self {
        Self {
            at,
            master,
            applications: BTreeMap::new(),
            work: BTreeMap::new(),
            workers: BTreeMap::new(),
            disks: BTreeMap::new(),
            unlisted: BTreeMap::new(),
            shipped: BTreeSet::new(),
            doubt: None,
        }
    }

    pub fn executors(&self, application: &str) -> &[application::Executor] {
        self.applications.get(application).map_or(&[], |page| &page.executors)
    }

    /// The applications whose drivers have not said where they run.
    pub fn unidentified(&self) -> impl Iterator<Item = &master::Application> {
        let is_silent = |id: &String| self.work.get(id).is_none_or(|work| work.settings.is_none());
        self.master.applications.iter().filter(move |application| is_silent(&application.id))
    }

    /// The pod that an application says its driver is in. `pods` are in order of name.
    pub fn driver<'a>(&self, application: &str, pods: &'a [Arc<PodView>]) -> Option<&'a PodView> {
        let name = self.work.get(application)?.settings.as_ref()?.pod.as_ref()?;
        Some(&*pods[pods.binary_search_by(|pod| pod.name.cmp(name)).ok()?]).filter(|pod| pod.driver.is_some())
    }
}

/// A reply that is not what Spark sends.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not {0}")]
pub struct Unexpected(&'static str);
