//! Asks drivers, through the master's proxy and in the background, so that a slow one delays nothing.
//!
//! A driver logs an error, with a stack trace, for each request that is hung up on. So it has one at a time, and
//! all the time that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use hyper::body::Bytes;
use tidepool_wire::http;
use tidepool_wire::ports::MASTER_UI_PORT;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::application::Page;
use super::driver::{self, Placed, Settings, Stages, Work};
use super::stage;
use crate::runtime::spark::{Connection, Host};

const REPLY_LIMIT: usize = 8 << 20;
/// Longer than the master's proxy waits.
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);
/// A healthy driver answers within this, so its answer is in the snapshot that called for it.
const FIRST_ANSWER: Duration = Duration::from_millis(150);
const SOONEST_REPEAT: Duration = Duration::from_millis(500);
/// For an application that is short of executors.
const SHORT_REPEAT: Duration = Duration::from_secs(2);
/// For one that seems to have what it wants.
const CONTENT_REPEAT: Duration = Duration::from_secs(10);
const SLOWEST_REPEAT: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 16;
/// A question that has been out for this long no longer counts against [`AT_ONCE`].
const SLOW: Duration = Duration::from_secs(5);
/// A job is counted a moment before its barrier stage starts to wait, so one look would not do.
const LOOKS_AFTER_A_JOB: u8 = 2 * ANSWERED_LOOK;
/// A look that is answered counts as this many that are not.
const ANSWERED_LOOK: u8 = 4;

/// What the next decision would like to know about one application.
#[derive(Default)]
pub struct Questions<'a> {
    pub page: Option<&'a Page>,
    /// Executors that have gone from workers which are now empty.
    pub departed: BTreeSet<Placed>,
    /// It may be an Application's, whose status waits for its ID.
    pub is_awaited: bool,
}

#[derive(Clone, Default, PartialEq)]
struct Answers {
    work: Work,
    /// Executors whose departure the driver has confirmed, and whether they left files.
    left_files: BTreeMap<Placed, bool>,
    looks_left: u8,
    /// Not asked for again, since we would hang up on them.
    too_large: BTreeSet<&'static str>,
}

struct Asked {
    answers: Answers,
    first_seen: Instant,
    /// When the last question left, or since then was answered.
    last: Option<Instant>,
    is_out: bool,
    /// What the last question was about.
    executor_limit: Option<u32>,
    departed: BTreeSet<Placed>,
}

#[derive(Default)]
pub struct Drivers {
    asked: BTreeMap<String, Asked>,
    running: JoinSet<(String, Answers)>,
}

impl Asked {
    /// Whether to ask now, and if so, whether the snapshot should wait a moment for the answer.
    fn is_due(
        &self,
        page: &Page,
        is_awaited: bool,
        unanswered: &BTreeSet<Placed>,
        now: Instant,
    ) -> Option<bool> {
        let is_news = page.is_short() && (self.last.is_none() || page.executor_limit != self.executor_limit);
        let work = &self.answers.work;
        let is_unidentified = is_awaited && work.settings.is_none();
        // One that rests is asked once more only if its last answer was about work.
        let had_tasks = work.stages.as_ref().is_some_and(|stages| stages.total() > 0);
        let repeat =
            if is_unidentified || is_news || page.is_uncapped() || !unanswered.is_subset(&self.departed) {
                SOONEST_REPEAT
            } else if page.is_short() || !unanswered.is_empty() {
                SHORT_REPEAT
            } else if page.cores_granted > 0 || work.is_of_server() || had_tasks {
                CONTENT_REPEAT
            } else if is_awaited {
                // Its tasks may wait although it asks for no executor, and its Application must then say so.
                SLOWEST_REPEAT
            } else {
                return None;
            };
        // A driver that has never answered probably has its UI turned off.
        let is_silent = self.answers.work == Work::default();
        let pause =
            if is_silent { ((now - self.first_seen) / 10).min(SLOWEST_REPEAT) } else { Duration::ZERO };
        let is_due = match self.last {
            Some(last) => now - last >= repeat.max(pause),
            None => repeat < CONTENT_REPEAT || now - self.first_seen >= repeat,
        };
        (is_due && !self.is_out).then_some(self.last.is_none() || (is_news && !is_silent))
    }
}

impl Drivers {
    /// Whether an application's driver has said that its executors move their shuffle files.
    pub fn moves_shuffle_files(&self, id: &str) -> bool {
        self.asked.get(id).is_some_and(|asked| asked.answers.work.moves_shuffle_files())
    }

    /// The latest word of each live application's driver. `wake` is notified when one changes.
    pub async fn reports(
        &mut self,
        master: &Arc<dyn Host>,
        live: BTreeMap<&str, Questions<'_>>,
        wake: &Arc<Notify>,
    ) -> BTreeMap<String, Work> {
        self.asked.retain(|id, _| live.contains_key(id.as_str()));
        while let Some(done) = self.running.try_join_next() {
            self.record(done.ok());
        }
        let now = Instant::now();
        let is_recent = |asked: &&Asked| asked.is_out && asked.last.is_some_and(|last| now - last < SLOW);
        let mut out = self.asked.values().filter(is_recent).count();
        let mut awaited = Vec::new();
        // Those that have waited longest go first, or the same few would take every turn.
        let mut in_turn: Vec<_> = live
            .iter()
            .filter_map(|(id, questions)| Some((*id, questions.page?, &questions.departed)))
            .collect();
        in_turn.sort_by_key(|(id, ..)| self.asked.get(*id).and_then(|asked| asked.last));
        for (id, page, departed) in in_turn {
            let asked = self.asked.entry(id.to_owned()).or_insert_with(|| Asked {
                answers: Answers::default(),
                first_seen: now,
                last: None,
                is_out: false,
                executor_limit: None,
                departed: BTreeSet::new(),
            });
            let unanswered = departed.iter().filter(|gone| !asked.answers.left_files.contains_key(gone));
            let unanswered = unanswered.copied().collect();
            let Some(waits) =
                asked.is_due(page, live[id].is_awaited, &unanswered, now).filter(|_| out < AT_ONCE)
            else {
                continue;
            };
            asked.last = Some(now);
            asked.is_out = true;
            asked.executor_limit = page.executor_limit;
            asked.departed = unanswered;
            if waits {
                awaited.push(id);
            }
            out += 1;
            let connection = master.connect(MASTER_UI_PORT);
            let answers = asked.answers.clone();
            let query = DriverQuery { connection, id: id.to_owned(), answers };
            self.running.spawn(query.run(
                page.executor_limit.is_none(),
                asked.departed.clone(),
                wake.clone(),
            ));
        }
        let deadline = Instant::now() + FIRST_ANSWER;
        while awaited.iter().any(|id| self.asked[*id].is_out)
            && let Ok(Some(done)) = tokio::time::timeout_at(deadline, self.running.join_next()).await
        {
            self.record(done.ok());
        }
        let report = |(id, asked): (&String, &mut Asked)| {
            let (departed, Answers { work, left_files, .. }) =
                (&live[id.as_str()].departed, &mut asked.answers);
            // Once a worker has been busy again, the same number may mean a later executor there.
            left_files.retain(|placed, _| departed.contains(placed));
            work.forgotten.retain(|placed| departed.contains(placed));
            work.moved.retain(|placed| departed.contains(placed));
            (id.clone(), Work { left_nothing: driver::left_nothing(departed, left_files), ..work.clone() })
        };
        self.asked.iter_mut().map(report).collect()
    }

    fn record(&mut self, done: Option<(String, Answers)>) {
        let Some((id, answers)) = done else { return };
        let Some(asked) = self.asked.get_mut(&id) else { return };
        asked.answers = answers;
        asked.last = Some(Instant::now());
        asked.is_out = false;
    }
}

struct DriverQuery {
    connection: Box<dyn Connection>,
    id: String,
    answers: Answers,
}

impl DriverQuery {
    /// Only an application with a fixed number of executors can have a barrier stage.
    async fn run(
        mut self,
        is_fixed: bool,
        departed: BTreeSet<Placed>,
        wake: Arc<Notify>,
    ) -> (String, Answers) {
        let before = self.answers.clone();
        let mut stages = Stages::parse(&self.api("stages?status=active").await).ok();
        let is_known = |settings: &Settings| {
            let mut profiles = stages.iter().flat_map(|stages| stages.runnable.keys());
            profiles.all(|id| *id == 0 || settings.profiles.contains_key(id))
        };
        if !before.work.settings.as_ref().is_some_and(is_known) {
            let settings = Settings::parse(&self.api("environment").await).ok();
            self.answers.work.settings = settings.or(before.work.settings.clone());
        }
        if stages.as_ref().is_some_and(|stages| stages.runnable.is_empty()) {
            self.ask_why_nothing_runs(is_fixed).await;
        } else {
            let work = &mut self.answers.work;
            work.jobs = None;
            work.barrier_waits = false;
            work.other_python = false;
        }
        for active in
            stages.iter_mut().flat_map(|stages| &mut stages.active).filter(|active| active.running > 0)
        {
            let mut earlier = before.work.stages.iter().flat_map(|stages| &stages.active);
            if earlier
                .any(|stage| stage.id == active.id && (stage.done == active.done || stage.oldest.is_some()))
            {
                let base = format!("api/v1/applications/{}/{}", self.id, active.path());
                active.oldest = stage::oldest(&self.get(&base, stage::OLDEST).await);
            }
        }
        self.answers.work.stages = stages;
        if !departed.is_empty() {
            let reply = self.api("allexecutors").await;
            let departures = driver::departures(&reply).unwrap_or_default();
            self.answers
                .left_files
                .extend(departures.into_iter().filter(|(placed, _)| departed.contains(placed)));
            self.answers.work.forgotten.extend(driver::forgotten(&reply).unwrap_or_default());
            if self.answers.work.moves_shuffle_files() {
                self.answers.work.moved.extend(driver::decommissioned(&reply).unwrap_or_default());
            }
        }
        if self.answers != before {
            wake.notify_one();
        }
        (self.id, self.answers)
    }

    /// A dump of the threads stops the driver for a moment, so it is taken only after a new job.
    async fn ask_why_nothing_runs(&mut self, is_fixed: bool) {
        let metrics = self.get("", "metrics/json/").await;
        let jobs = driver::jobs(&metrics);
        self.answers.work.streams = driver::streams(&metrics).unwrap_or(self.answers.work.streams);
        if std::mem::replace(&mut self.answers.work.jobs, jobs) != jobs && jobs > Some(0) {
            self.answers.looks_left = LOOKS_AFTER_A_JOB;
            self.answers.work.other_python = driver::other_python(&self.api("stages?status=failed").await);
        }
        if is_fixed && self.answers.looks_left > 0 {
            let waits = driver::barrier_waits(&self.api("executors/driver/threads").await);
            let Answers { looks_left, work, .. } = &mut self.answers;
            *looks_left = match waits {
                Ok(true) => LOOKS_AFTER_A_JOB,
                Ok(false) => looks_left.saturating_sub(ANSWERED_LOOK),
                Err(_) => *looks_left - 1,
            };
            work.barrier_waits = waits.unwrap_or(work.barrier_waits && *looks_left > 0);
        }
    }

    async fn api(&mut self, what: &'static str) -> Bytes {
        self.get(&format!("api/v1/applications/{}/", self.id), what).await
    }

    /// No answer is an empty one, which no parser accepts.
    async fn get(&mut self, base: &str, what: &'static str) -> Bytes {
        if self.answers.too_large.contains(what) {
            return Bytes::new();
        }
        let path = format!("/proxy/{}/{base}{what}", self.id);
        let reply = self.connection.fetch(Method::GET, &path, REPLY_LIMIT, REPLY_TIMEOUT).await;
        if matches!(reply, Err(http::Error::TooLarge(_))) {
            self.answers.too_large.insert(what);
        }
        reply.unwrap_or_default()
    }
}
