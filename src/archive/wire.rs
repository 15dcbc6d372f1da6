//! What the archive stores of a run, and says to agents, the CLI and the operator. Each of them may be of another
//! release, so fields are only added, with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::agent::watch::Id;
use crate::runtime::clock::elapsed;

/// How often an agent ships what is new.
pub const PERIOD: Duration = Duration::from_secs(3);
/// How often it says that a run still lives.
pub const PULSE: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(45);
/// What SIGTERM makes of a JVM's exit code.
const TERMINATED: i32 = 143;
pub const CUT: &str = "[tidepool: some of this run is missing: it passed spec.history.maxPerApplication, or the archive \
                       was away for too long]";

fn stream(name: &str) -> Id {
    name.parse().expect("a plain word")
}

/// The stream with an application's event log.
pub fn events() -> Id {
    stream("events")
}

/// The stream with a driver's output. An executor's are `NUMBER.stdout` and `NUMBER.stderr`.
pub fn driver() -> Id {
    stream("driver")
}

/// An executor's is `NUMBER.profile`.
pub fn drivers_profile() -> Id {
    stream("driver.profile")
}

pub fn is_profile(stream: &Id) -> bool {
    stream.as_str().ends_with(".profile")
}

/// The line that stands for the start of a stream.
pub fn cut_before(bytes: u64) -> String {
    format!("[tidepool: the first {bytes} bytes were cut, to keep within spec.history.maxPerApplication]\n")
}

/// A driver, or one of Spark's applications. They are kept apart because a driver has output before it has an
/// application, and an executor does not know its driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: Id,
    pub started: Timestamp,
    /// Its last sign of life.
    pub seen: Timestamp,
    /// A driver's: what people call it, and its applications.
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub applications: BTreeSet<Id>,
    /// An application's: its driver, if that is shipped, and what each executor held.
    pub driver: Option<Id>,
    #[serde(default)]
    pub core_seconds: BTreeMap<u32, u32>,
    pub end: Option<End>,
    #[serde(default)]
    pub bytes: u64,
    /// Some stream lacks its end.
    #[serde(default)]
    pub is_cut: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct End {
    /// `None` if its container was killed whole, or does not tell.
    pub exit_code: Option<i32>,
    /// The exception that ended it.
    pub words: String,
}

impl Run {
    pub fn new(id: Id, now: Timestamp) -> Self {
        let (name, applications, driver, core_seconds, end, bytes, is_cut) = Default::default();
        Self { id, started: now, seen: now, name, applications, driver, core_seconds, end, bytes, is_cut }
    }

    /// Notes may come twice, and in any order.
    pub fn merge(&mut self, note: Self) {
        (self.started, self.seen) = (self.started.min(note.started), self.seen.max(note.seen));
        self.name = note.name.max(std::mem::take(&mut self.name));
        self.applications.extend(note.applications);
        self.driver = self.driver.take().or(note.driver);
        for (executor, seconds) in note.core_seconds {
            let known = self.core_seconds.entry(executor).or_default();
            *known = seconds.max(*known);
        }
        self.end = note.end.or(self.end.take());
        self.is_cut |= note.is_cut;
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.end.is_none() && elapsed(self.seen, now) < SILENCE
    }

    /// It goes by the exit code alone, and never guesses.
    pub fn outcome(&self, now: Timestamp) -> String {
        match &self.end {
            Some(End { exit_code: Some(0), .. }) => "Succeeded".into(),
            Some(End { exit_code: Some(TERMINATED), .. }) => "Stopped".into(),
            Some(End { exit_code: Some(code), words }) => {
                format!("Failed with exit code {code}. {words}").trim_end().into()
            }
            None if self.is_live(now) => "Running".into(),
            _ => "Ended, with no exit code kept".into(),
        }
    }
}

/// What a person means by a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// A driver and then its applications, or one application. Never empty.
    pub runs: Vec<Run>,
    /// Each is a run's ID and a stream's name.
    pub outputs: Vec<(Id, Id)>,
    #[serde(default)]
    pub profiles: Vec<(Id, Id)>,
}

impl Found {
    pub fn head(&self) -> &Run {
        &self.runs[0]
    }

    pub fn name(&self) -> &str {
        Some(self.head().name.as_str()).filter(|name| !name.is_empty()).unwrap_or(self.head().id.as_str())
    }

    pub fn duration(&self) -> Duration {
        elapsed(self.head().started, self.head().seen)
    }

    /// Of its executors.
    pub fn core_hours(&self) -> f64 {
        let seconds = self.runs.iter().flat_map(|run| run.core_seconds.values());
        seconds.map(|seconds| u64::from(*seconds)).sum::<u64>() as f64 / 3600.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    pub is_open: bool,
    /// With its cure.
    pub fault: Option<String>,
    /// Someone looks at pages that only the history server can make.
    pub is_viewed: bool,
}
