//! What the archive stores of a run, and says to agents, the CLI and the operator. Each of them may be of another
//! release, so fields are only added, with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidepool_common::time::elapsed;

use crate::Id;

/// How often an agent ships what is new.
pub const PERIOD: Duration = Duration::from_secs(3);
/// How often it says that a run still lives.
pub const PULSE: Duration = Duration::from_secs(10);
/// The archive answers a note with this header if each of its writes costs money.
pub const BUCKET_HEADER: &str = "tidepool-bucket";
const SILENCE: Duration = Duration::from_secs(45);
/// What SIGTERM makes of a JVM's exit code.
pub const TERMINATED: i32 = 143;
pub const CUT: &str = "[tidepool: some of this run is missing: it passed spec.history.maxPerApplication, or the archive \
                       was away or too slow]";
const DRIVER_INCOMPLETE: &str =
    "[tidepool: the driver's output is incomplete: its agent stopped before it had shipped the end]";
/// How many executors a warning names.
const MOST_NAMED: usize = 10;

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

/// Whether the master gave this ID. Any other is a driver's.
pub fn is_application(run: &Id) -> bool {
    run.as_str().starts_with("app-")
        && run.as_str().bytes().skip(4).all(|byte| byte == b'-' || byte.is_ascii_digit())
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
    /// A driver's: what people call it, who it is for, and its applications.
    #[serde(default)]
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(default)]
    pub applications: BTreeSet<Id>,
    /// An application's: its driver, if that is shipped, and what each executor held.
    pub driver: Option<Id>,
    #[serde(default)]
    pub core_seconds: BTreeMap<u32, u32>,
    pub end: Option<End>,
    /// The size and the number of its streams. The archive counts these itself.
    #[serde(default)]
    pub bytes: u64,
    #[serde(default)]
    pub streams: u32,
    /// Some stream lacks its end.
    #[serde(default)]
    pub is_cut: bool,
    /// Its `end` is the operator's word. Its agent, which tells of the end only after the last byte, has not.
    #[serde(default)]
    pub is_abandoned: bool,
    /// An application's, by executor: whether that has ended and all of its output is here. Earlier agents do not say.
    #[serde(default)]
    pub shipped: BTreeMap<u32, bool>,
    /// A driver's: its pod is the user's own, so its agent has the key that all of those share.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guest: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct End {
    /// `None` if its container was killed whole, or does not tell.
    pub exit_code: Option<i32>,
    /// The exception that ended it.
    #[serde(rename = "words")]
    pub message: String,
}

impl Run {
    pub fn new(id: Id, now: Timestamp) -> Self {
        Self {
            id,
            started: now,
            seen: now,
            name: String::new(),
            user: String::new(),
            applications: BTreeSet::new(),
            driver: None,
            core_seconds: BTreeMap::new(),
            end: None,
            bytes: 0,
            streams: 0,
            is_cut: false,
            is_abandoned: false,
            shipped: BTreeMap::new(),
            is_guest: false,
        }
    }

    pub fn clamp_times(&mut self, now: Timestamp) {
        self.started = self.started.min(now);
        self.seen = self.seen.min(now);
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.end.as_ref()?.exit_code
    }

    /// Notes may come twice, and in any order.
    pub fn merge(&mut self, note: Self) {
        self.started = self.started.min(note.started);
        self.seen = self.seen.max(note.seen);
        self.name = note.name.max(std::mem::take(&mut self.name));
        self.user = note.user.max(std::mem::take(&mut self.user));
        self.applications.extend(note.applications);
        self.driver = self.driver.take().or(note.driver);
        for (executor, seconds) in note.core_seconds {
            let known = self.core_seconds.entry(executor).or_default();
            *known = seconds.max(*known);
        }
        self.shipped.extend(note.shipped);
        self.is_cut |= note.is_cut;
        if let Some(end) = note.end {
            self.is_abandoned = false;
            self.end_with(end);
        }
    }

    /// Whether `later` differs only in what grows while it runs.
    pub fn has_only_aged_into(&self, later: &Self) -> bool {
        self.end.is_none()
            && Self { seen: later.seen, core_seconds: later.core_seconds.clone(), ..self.clone() } == *later
    }

    /// Takes the operator's word for how it ended.
    pub fn close(&mut self, outcome: &Outcome, now: Timestamp) {
        if self.end.is_none() {
            self.is_abandoned = true;
            self.seen = self.seen.max(outcome.at.min(now));
        }
        if self.name.is_empty() {
            self.name.clone_from(&outcome.name);
        }
        self.end_with(outcome.end.clone());
    }

    /// The first exit code stands.
    fn end_with(&mut self, end: End) {
        if self.exit_code().is_none() {
            self.end = Some(end);
        }
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.end.is_none() && elapsed(self.seen, now) < SILENCE
    }

    /// It goes by the exit code alone, and never guesses.
    pub fn outcome(&self, now: Timestamp) -> String {
        match &self.end {
            Some(End { exit_code: Some(0), .. }) => "Succeeded".into(),
            Some(End { exit_code: Some(TERMINATED), .. }) => "Stopped".into(),
            Some(End { exit_code: Some(code), message }) => {
                format!("Failed with exit code {code}. {message}").trim_end().into()
            }
            None if self.is_live(now) => "Running".into(),
            _ => "Ended, with no exit code kept".into(),
        }
    }
}

/// What a person means by a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunGroup {
    /// A driver and then its applications, or one application. Never empty.
    pub runs: Vec<Run>,
    /// Each is a run's ID and a stream's name.
    pub outputs: Vec<(Id, Id)>,
    #[serde(default)]
    pub profiles: Vec<(Id, Id)>,
}

impl RunGroup {
    pub fn head(&self) -> &Run {
        &self.runs[0]
    }

    pub fn name(&self) -> &str {
        Some(self.head().name.as_str()).filter(|name| !name.is_empty()).unwrap_or(self.head().id.as_str())
    }

    pub fn duration(&self) -> Duration {
        elapsed(self.head().started, self.head().seen)
    }

    /// Whether it is a driver that has fallen silent or ended without its agent's last word.
    pub fn lacks_drivers_end(&self, now: Timestamp) -> bool {
        let head = self.head();
        let has_output = self.outputs.iter().any(|(_, stream)| *stream == driver());
        let is_driver = has_output || !head.name.is_empty() || !head.applications.is_empty();
        head.is_abandoned || (is_driver && head.end.is_none() && !head.is_live(now))
    }

    /// The executors whose output has not been shipped to its end.
    pub fn unshipped_executors(&self) -> Vec<u32> {
        let executors = self.runs.iter().flat_map(|run| &run.shipped);
        executors.filter(|(_, is_shipped)| !**is_shipped).map(|(number, _)| *number).collect()
    }

    /// A line for each part of it that is missing.
    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.lacks_drivers_end(now) {
            warnings.push(DRIVER_INCOMPLETE.to_owned());
        }
        warnings.extend(self.warnings_beside_the_drivers(now));
        warnings
    }

    /// The same, for a reader who has the driver's output from elsewhere.
    pub fn warnings_beside_the_drivers(&self, now: Timestamp) -> Vec<String> {
        let mut warnings = Vec::new();
        let unshipped = self.unshipped_executors();
        if !unshipped.is_empty() && !self.head().is_live(now) {
            let mut named: Vec<_> = unshipped.iter().take(MOST_NAMED).map(u32::to_string).collect();
            if unshipped.len() > MOST_NAMED {
                named.push(format!("and {} more", unshipped.len() - MOST_NAMED));
            }
            warnings.push(format!(
                "[tidepool: the output of executor {} is incomplete: its worker's agent has not shipped the end]",
                named.join(", ")
            ));
        }
        if self.runs.iter().any(|run| run.is_cut) {
            warnings.push(CUT.to_owned());
        }
        warnings
    }

    /// Of its executors.
    pub fn core_hours(&self) -> f64 {
        let seconds = self.runs.iter().flat_map(|run| run.core_seconds.values());
        seconds.map(|seconds| u64::from(*seconds)).sum::<u64>() as f64 / 3600.0
    }
}

/// Which page of runs is asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub skip: usize,
    /// Only those that have shown life since then.
    pub since: Option<Timestamp>,
    pub user: Option<String>,
}

impl Page {
    pub fn takes(&self, head: &Run) -> bool {
        self.since.is_none_or(|since| head.seen >= since)
            && self.user.as_ref().is_none_or(|user| *user == head.user)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    pub is_open: bool,
    /// What is wrong, and how to fix it.
    pub fault: Option<String>,
    /// Someone looks at pages that only the history server can make.
    pub is_viewed: bool,
}

/// What the operator knows of runs from Kubernetes and the master, and so also of those whose agents have died.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Census {
    /// Every driver and application that runs. `None` while the master cannot be read.
    pub running: Option<BTreeSet<Id>>,
    pub outcomes: Vec<Outcome>,
    /// The executors on workers whose agent has ended.
    pub unwatched: Vec<Executor>,
}

/// How a driver ended, once its agent can say no more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub run: Id,
    pub name: String,
    pub started: Timestamp,
    pub at: Timestamp,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Executor {
    pub application: Id,
    pub number: u32,
}
