//! The stages that run, and their stragglers.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::stage::{Stage, Straggler};
use tidepool_api::status::LISTED;
use tidepool_common::time::elapsed;

use crate::cluster::state::ClusterState;
use crate::runtime::clock::whole_seconds;
use crate::spark::stage::Active;

/// Each change is a write of the status.
const PACE: Duration = Duration::from_secs(10);
/// A straggler has run this many times as long as the stage's other tasks did, and for a minute.
const TIMES: u32 = 4;
const LEAST: Duration = Duration::from_secs(60);
/// Or for this long, if it has no others.
const ALONE: Duration = Duration::from_secs(600);

fn stage(app_id: &str, active: &Active, now: Timestamp) -> Stage {
    let Active { id, tasks, done, running, usual, .. } = *active;
    let bound = usual.map(|usual| LEAST.max(usual * TIMES)).or((tasks == 1).then_some(ALONE));
    let oldest =
        active.oldest.as_ref().filter(|task| bound.is_some_and(|bound| elapsed(task.launched, now) >= bound));
    let straggler = oldest.map(|task| Straggler {
        task: task.index,
        executor: task.executor.to_string(),
        since: Time(whole_seconds(task.launched)),
        usual_seconds: usual.map(|usual| usual.as_secs_f64().ceil() as u32),
    });
    Stage { app_id: app_id.into(), id, name: active.name.clone(), tasks, done, running, straggler }
}

fn stages<'a>(state: &'a ClusterState, id: &'a str) -> impl Iterator<Item = Stage> + 'a {
    let active = state.work(id).into_iter().flat_map(|work| &work.stages).flat_map(|stages| &stages.active);
    active.map(move |active| stage(id, active, state.now))
}

/// For an application that has a straggler, and no task that waits for a core.
pub fn straggler(state: &ClusterState, id: &str) -> Option<Explanation> {
    let waits = |stage: Stage| stage.done + stage.running < stage.tasks;
    let message = stages(state, id).find_map(|stage| stage.explain(|since| format!("since {}", since.0)))?;
    (!stages(state, id).any(waits)).then(|| Reason::Straggler.because(message))
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub stages: Vec<Stage>,
    changed: Timestamp,
}

impl Progress {
    /// Returns whether they have changed.
    pub fn observe(&mut self, state: &ClusterState) -> bool {
        let applications = state.snapshot().into_iter().flat_map(|snapshot| &snapshot.master.applications);
        let now: Vec<_> =
            applications.flat_map(|application| stages(state, &application.id)).take(3 * LISTED).collect();
        let is_due = now != self.stages && (now.is_empty() || elapsed(self.changed, state.now) >= PACE);
        if is_due {
            self.stages = now;
            self.changed = state.now;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spark::stage::Task;

    #[test]
    fn a_straggler_is_slow_beside_the_others_and_by_the_clock() {
        for (tasks, usual, age, expected) in [
            (9, Some(1), 59, false),
            (9, Some(1), 60, true),
            (9, Some(100), 399, false),
            (9, Some(100), 400, true),
            (9, None, 9999, false),
            (1, None, 599, false),
            (1, None, 600, true),
        ] {
            let oldest =
                Some(Task { index: 7, executor: "2".parse().unwrap(), launched: Timestamp::UNIX_EPOCH });
            let active = Active { tasks, usual: usual.map(Duration::from_secs), oldest, ..Active::default() };
            let found = stage("app", &active, Timestamp::from_second(age).unwrap()).straggler;
            assert_eq!(found.is_some(), expected, "{tasks} tasks of {usual:?} s, and one of {age} s");
        }
    }
}
