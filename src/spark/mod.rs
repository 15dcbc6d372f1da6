//! What the master, the workers and the drivers say, parsed once into our own types; and the fence.
//!
//! ```text
//! master  /json/            workers, applications, drivers    master.rs
//!         /app/?appId=…     what an application asks for      application.rs
//!         /proxy/…          what only its driver knows        driver.rs
//! worker  /json/            what really runs there            worker.rs
//! ```
//!
//! The parsers are pure. `poller.rs` does the asking.

pub mod application;
pub mod driver;
mod drivers;
pub mod master;
pub(crate) mod poller;
pub mod worker;

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;

use crate::api::reason::Explanation;
pub use crate::compat::in_spark::*;

/// One look at an `ALIVE` master and what hangs off it.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// When the master was asked. Everything here is at least this new, drivers' reports aside.
    pub at: Timestamp,
    pub master: master::Master,
    /// By application ID. An application that is missing here could not be read.
    pub applications: BTreeMap<String, application::Page>,
    /// By application ID, for those drivers that were asked and answered.
    pub drivers: BTreeMap<String, driver::Report>,
    /// Workers' own pages. A fenced worker's was fetched after the master's.
    pub workers: BTreeMap<IpAddr, worker::Page>,
    /// Why this snapshot is good enough to grow on, but not to stop a worker on.
    pub doubt: Option<Explanation>,
}

/// A reply that is not what Spark sends.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not {0}")]
pub struct Unexpected(&'static str);

/// Whether `id` is safe to put in a URL's path or query.
pub fn is_plain_id(id: &str) -> bool {
    (1..=128).contains(&id.len())
        && !id.starts_with('.')
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
