//! Pure: a line of the list, from an Application or from the archive's record of a run.

use std::ops::Range;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use tidepool_api::application::{Application, Phase};
use tidepool_api::cluster::Cluster;
use tidepool_wire::runs::{RunGroup, TERMINATED};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub cluster: String,
    pub user: String,
    /// The archive does not always know how a run ended.
    pub phase: Option<Phase>,
    pub reason: String,
    /// For one that has had no driver, when it was made.
    pub start_time: Timestamp,
    pub end_time: Option<Timestamp>,
    /// Only the archive has it.
    pub archived: bool,
}

/// Which rows are wanted.
pub struct Filter {
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub phases: Vec<Phase>,
    pub times: Range<Timestamp>,
}

impl Row {
    pub fn of_application(application: &Application) -> Self {
        let status = application.status.clone().unwrap_or_default();
        let created = application.creation_timestamp().map(|time| time.0).unwrap_or_default();
        // The status of a schedule is its latest run's, which has a row of its own.
        let is_schedule = application.spec.schedule.is_some();
        let shows_run = is_schedule && matches!(status.phase, Phase::Waiting | Phase::Running);
        Self {
            namespace: application.namespace().unwrap_or_default(),
            name: application.name_any(),
            cluster: application.spec.cluster.clone(),
            user: application.spec.user.clone(),
            phase: Some(if shows_run { Phase::Scheduled } else { status.phase }),
            reason: status.reason,
            start_time: status.start_time.filter(|_| !is_schedule).map_or(created, |time| time.0),
            end_time: status.end_time.filter(|_| !is_schedule).map(|time| time.0),
            archived: false,
        }
    }

    pub fn of_run(cluster: &Cluster, run: &RunGroup, now: Timestamp) -> Self {
        let head = run.head();
        let (phase, reason) = match head.exit_code() {
            Some(0) => (Some(Phase::Succeeded), String::new()),
            Some(TERMINATED) => (Some(Phase::Failed), "Stopped".into()),
            Some(code) => (Some(Phase::Failed), format!("exit code {code}")),
            None => (head.is_live(now).then_some(Phase::Running), String::new()),
        };
        Self {
            namespace: cluster.namespace().unwrap_or_default(),
            name: run.name().into(),
            cluster: cluster.name_any(),
            user: head.user.clone(),
            phase,
            reason,
            start_time: head.started,
            end_time: (!head.is_live(now)).then_some(head.seen),
            archived: true,
        }
    }

    /// Whether this archived run is an attempt of `application`, and not of an earlier one with its name.
    pub fn belongs_to(&self, application: &Application) -> bool {
        application.metadata.namespace.as_ref() == Some(&self.namespace)
            && application.metadata.name.as_ref() == Some(&self.name)
            && application.creation_timestamp().is_some_and(|created| created.0 <= self.start_time)
    }
}

impl Filter {
    pub fn takes(&self, row: &Row) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| *cluster == row.cluster)
            && self.user.as_ref().is_none_or(|user| *user == row.user)
            && (self.phases.is_empty() || row.phase.is_some_and(|phase| self.phases.contains(&phase)))
            && row.start_time <= self.times.end
            && row.end_time.is_none_or(|end| end >= self.times.start)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::typed;

    use super::*;

    fn at(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    fn application(end: Option<i64>) -> Application {
        typed(json!({
            "metadata": {"namespace": "data", "name": "night", "creationTimestamp": at(1)},
            "spec": {"cluster": "etl", "main": "a.py", "user": "ann"},
            "status": {"phase": "Running", "startTime": at(2), "endTime": end.map(at)},
        }))
    }

    #[test]
    fn a_run_is_in_every_range_of_time_that_it_reaches_into() {
        for (end, since, until, is_taken) in
            [(None, 9, 10, true), (Some(5), 4, 10, true), (Some(5), 6, 10, false), (None, 0, 1, false)]
        {
            let filter =
                Filter { cluster: None, user: None, phases: Vec::new(), times: at(since)..at(until) };
            assert_eq!(
                filter.takes(&Row::of_application(&application(end))),
                is_taken,
                "{end:?} {since} {until}"
            );
        }
    }

    #[test]
    fn the_run_of_a_deleted_namesake_is_not_taken_for_an_attempt() {
        let started = |hour| Row { start_time: at(hour), ..Row::of_application(&application(None)) };
        assert_eq!([0, 2].map(|hour| started(hour).belongs_to(&application(None))), [false, true]);
    }
}
