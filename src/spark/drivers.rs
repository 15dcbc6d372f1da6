//! Asks drivers, through the master's proxy and in the background, so that a slow one delays nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::driver::{self, Placed, Report};
use crate::api::names::MASTER_UI_PORT;
use crate::runtime::spark::{Connection, Host};

const REPLY_LIMIT: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
/// A healthy driver answers within this, so its first answer is in the snapshot that asked for it.
const FIRST_ANSWER: Duration = Duration::from_millis(150);
const SOONEST_REPEAT: Duration = Duration::from_millis(500);
const SLOWEST_REPEAT: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 16;

/// What the next decision would like to know about one application.
#[derive(Default)]
pub struct Questions {
    pub size: bool,
    pub tasks: bool,
    /// Executors that have gone from workers which are now idle.
    pub departed: BTreeSet<Placed>,
}

#[derive(Clone, Default, PartialEq)]
struct Answers {
    report: Report,
    /// Executors whose departure the driver has confirmed, and whether they left files.
    left_files: BTreeMap<Placed, bool>,
}

struct Asked {
    answers: Answers,
    first: Instant,
    /// `None` while a question is out.
    again: Option<Instant>,
}

#[derive(Default)]
pub struct Drivers {
    asked: BTreeMap<String, Asked>,
    running: JoinSet<(String, Answers)>,
}

impl Drivers {
    /// The latest report of each live application's driver. `wake` is notified when one changes.
    pub async fn reports(
        &mut self,
        master: &Arc<dyn Host>,
        live: BTreeMap<&str, Questions>,
        wake: &Arc<Notify>,
    ) -> BTreeMap<String, Report> {
        self.asked.retain(|id, _| live.contains_key(id.as_str()));
        while let Some(done) = self.running.try_join_next() {
            self.record(done.ok());
        }
        let now = Instant::now();
        let mut newcomer = false;
        for (&id, questions) in &live {
            let known = self.asked.get(id);
            let unanswered =
                |gone: &&Placed| known.is_none_or(|asked| !asked.answers.left_files.contains_key(gone));
            let questions = Questions {
                size: questions.size
                    && known.is_none_or(|asked| asked.answers.report.executor_size.is_none()),
                tasks: questions.tasks,
                departed: questions.departed.iter().filter(unanswered).copied().collect(),
            };

            let open = questions.size || questions.tasks || !questions.departed.is_empty();
            let due = known.is_none_or(|asked| asked.again.is_some_and(|again| again <= now));
            if open && due && self.running.len() < AT_ONCE {
                newcomer |= known.is_none();
                let fresh = || Asked { answers: Answers::default(), first: now, again: None };
                let asked = self.asked.entry(id.to_owned()).or_insert_with(fresh);
                asked.again = None;
                self.running.spawn(ask(
                    master.connect(MASTER_UI_PORT),
                    id.to_owned(),
                    questions,
                    asked.answers.clone(),
                    wake.clone(),
                ));
            }
        }
        let deadline = Instant::now() + FIRST_ANSWER;
        while newcomer
            && let Ok(Some(done)) = tokio::time::timeout_at(deadline, self.running.join_next()).await
        {
            self.record(done.ok());
        }
        let report = |(id, asked): (&String, &mut Asked)| {
            let (departed, answers) = (&live[id.as_str()].departed, &mut asked.answers);
            // Once a worker has been busy again, the same number may mean a later executor there.
            answers.left_files.retain(|placed, left_files| *left_files || departed.contains(placed));
            let left_nothing = driver::left_nothing(departed, &answers.left_files);
            (id.clone(), Report { left_nothing, ..answers.report.clone() })
        };
        self.asked.iter_mut().map(report).collect()
    }

    fn record(&mut self, done: Option<(String, Answers)>) {
        let Some((id, answers)) = done else { return };
        let Some(asked) = self.asked.get_mut(&id) else { return };
        // A driver that has never answered probably has its UI turned off.
        let silent = answers == Answers::default();
        let pause = if silent { asked.first.elapsed() / 10 } else { Duration::ZERO };
        asked.again = Some(Instant::now() + pause.clamp(SOONEST_REPEAT, SLOWEST_REPEAT));
        asked.answers = answers;
    }
}

async fn ask(
    mut connection: Box<dyn Connection>,
    id: String,
    questions: Questions,
    before: Answers,
    wake: Arc<Notify>,
) -> (String, Answers) {
    let base = format!("/proxy/{id}/api/v1/applications/{id}");
    let mut answers = before.clone();
    if questions.size {
        let reply = get(&mut *connection, format!("{base}/environment")).await;
        answers.report.executor_size = driver::executor_size(&reply).ok();
    }
    if questions.tasks {
        let reply = get(&mut *connection, format!("{base}/stages?status=active")).await;
        answers.report.runnable_tasks = driver::runnable_tasks(&reply).ok();
    }
    if !questions.departed.is_empty() {
        let reply = get(&mut *connection, format!("{base}/allexecutors")).await;
        let departures = driver::departures(&reply).unwrap_or_default();
        answers
            .left_files
            .extend(departures.into_iter().filter(|(placed, _)| questions.departed.contains(placed)));
    }
    if answers != before {
        wake.notify_one();
    }
    (id, answers)
}

/// No answer is an empty one, which no parser accepts.
async fn get(connection: &mut dyn Connection, path: String) -> hyper::body::Bytes {
    connection.fetch(Method::GET, &path, REPLY_LIMIT, PATIENCE).await.unwrap_or_default()
}
