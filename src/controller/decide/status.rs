//! A round's decisions as a Cluster's status. It is the same from round to round unless they change.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::survey::Worker;
use super::{Container, Memory, Survey, Want, whole_seconds};
use crate::allocator::Grant;
use crate::api::reason::{Explanation, Reason, WorkerState};
use crate::api::status::{ClusterStatus, Holder, LISTED, Waiting, WorkerCounts};
use crate::api::valid::Invalid;
use crate::spark::master::Standing;
use crate::text::printable;

pub fn status(
    survey: &Survey,
    want: &Want,
    grant: &Grant,
    memory: &Memory,
    previous: &ClusterStatus,
) -> ClusterStatus {
    let cluster = survey.cluster();
    let count =
        |counts: fn(&Worker) -> bool| survey.workers.iter().filter(|worker| counts(worker)).count() as u32;
    let workers = WorkerCounts {
        need: memory
            .groups
            .iter()
            .map(|group| group.need)
            .fold(want.beyond, u32::saturating_add)
            .min(i32::MAX as u32),
        wanted: want.request.groups.iter().map(|group| group.wanted).sum(),
        slots: grant.groups.iter().map(|group| group.slots).sum(),
        ready: count(|worker| worker.is_live() && worker.standing() == Some(Standing::Alive)),
        busy: count(|worker| worker.state == WorkerState::Busy),
        draining: count(|worker| worker.state == WorkerState::Draining),
        outdated: count(|worker| worker.is_live() && worker.outdated),
    };
    let limit = limit(survey, want, grant, memory);
    let waiting = waiting(survey, want, limit.as_ref(), previous);
    let conditions = [
        ("Ready", verdict(unready(survey, memory), false, Reason::Running)),
        ("Observed", verdict(unobserved(survey), false, Reason::Current)),
        ("Limited", verdict(limit, true, Reason::None)),
        ("Progressing", verdict(progress(survey, &workers), true, Reason::UpToDate)),
        ("Recoverable", verdict(cluster.master.storage.is_none().then(no_storage), false, Reason::Storage)),
    ];
    let stamp = |(kind, verdict)| condition(kind, verdict, cluster.generation, previous, survey.now);
    ClusterStatus {
        observed_generation: cluster.generation,
        master_url: cluster.master_url(),
        workers,
        waiting,
        applications: holders(survey).unwrap_or_else(|| previous.applications.clone()),
        suspended_at: survey.stopping_since.filter(|_| cluster.suspend).map(Time),
        conditions: conditions.into_iter().map(stamp).collect(),
    }
}

/// The status of a Cluster that cannot be acted on: as it was, with the cause.
pub fn invalid_status(
    invalid: &Invalid,
    generation: i64,
    previous: &ClusterStatus,
    now: Timestamp,
) -> ClusterStatus {
    let mut status =
        ClusterStatus { observed_generation: generation, suspended_at: None, ..previous.clone() };
    for (kind, message) in
        [("Ready", invalid.to_string()), ("Observed", "nothing is scaled until the spec is fixed".into())]
    {
        let fresh = condition(kind, (false, Reason::InvalidSpec.because(message)), generation, previous, now);
        match status.conditions.iter_mut().find(|condition| condition.type_ == kind) {
            Some(condition) => *condition = fresh,
            None => status.conditions.push(fresh),
        }
    }
    status
}

/// A condition is `when_found` if there is a finding, and otherwise the opposite for the reason `usual`.
fn verdict(finding: Option<Explanation>, when_found: bool, usual: Reason) -> (bool, Explanation) {
    finding.map_or((!when_found, usual.because("")), |finding| (when_found, finding))
}

fn condition(
    kind: &str,
    (holds, finding): (bool, Explanation),
    generation: i64,
    previous: &ClusterStatus,
    now: Timestamp,
) -> Condition {
    let status = if holds { "True" } else { "False" };
    let unchanged = previous.condition(kind).filter(|before| before.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: finding.reason.name().into(),
        message: finding.message,
        observed_generation: Some(generation),
        last_transition_time: unchanged
            .map_or(Time(whole_seconds(now)), |before| before.last_transition_time.clone()),
    }
}

fn stopped(survey: &Survey) -> Option<Explanation> {
    let cluster = survey.cluster();
    match cluster.deleted_at {
        Some(_) => Some(Reason::Deleting.because("busy workers get drainTimeout to finish")),
        None => cluster.suspend.then(|| Reason::Suspended.because("spec.suspend is true")),
    }
}

fn unready(survey: &Survey, memory: &Memory) -> Option<Explanation> {
    let starting = |why: &str| Some(Reason::MasterStarting.because(format!("the master's pod {why}")));
    let blocked = || memory.children.values().next().map(|trouble| trouble.finding.clone());
    stopped(survey).or_else(blocked).or_else(|| match survey.master {
        None => starting("does not exist yet: if this lasts, see the events of its StatefulSet"),
        Some(pod) if pod.is_ready() => None,
        Some(pod) => match &pod.container {
            Container::Stuck(why) | Container::Ended(why) => starting(&format!("cannot start: {why}")),
            _ => starting("is not ready"),
        },
    })
}

fn unobserved(survey: &Survey) -> Option<Explanation> {
    match &survey.seen.reading {
        Ok(reading) => reading.doubt.clone(),
        Err(finding) => Some(finding.clone()),
    }
}

/// What keeps the cluster from having the workers that it needs.
fn limit(survey: &Survey, want: &Want, grant: &Grant, memory: &Memory) -> Option<Explanation> {
    let troubles = memory.groups.iter().filter_map(|group| group.trouble.as_ref());
    let rests =
        memory.groups.iter().filter_map(|group| group.rest.as_ref()).filter(|rest| rest.holds(survey.now));
    let stuck =
        || {
            survey.workers.iter().filter(|worker| worker.is_starting()).find_map(|worker| {
                match &worker.pod.container {
                    Container::Stuck(why) => {
                        let reason = if worker.pod.node.is_none() {
                            Reason::Unschedulable
                        } else {
                            Reason::WorkersFailing
                        };
                        Some(reason.because(format!(
                            "group {}: {why}",
                            worker.pod.group.as_deref().unwrap_or_default()
                        )))
                    }
                    _ => None,
                }
            })
        };
    let allocator =
        || grant.limit.as_ref().map(|limit| Reason::Allocator(limit.reason()).because(limit.to_string()));
    let own = || match survey.cluster().autoscaler.paused {
        true => Some(Reason::Paused.because("spec.autoscaler.paused is true")),
        false => (want.beyond > 0)
            .then(|| Reason::MaxWorkers.because("every group that fits is at its max: raise it")),
    };
    let failing = troubles.chain(rests).next().map(|trouble| trouble.finding.clone());
    // Pods that wait their turn are unschedulable and overdue, but nothing is wrong with them.
    let is_broken = |w: &Worker| w.pod.node.is_some() && matches!(w.pod.container, Container::Stuck(_));
    let is_sound = !survey.workers.iter().any(is_broken) && memory.groups.iter().all(|g| g.trouble.is_none());
    let turn = allocator().filter(|finding| is_sound && finding.reason == Reason::Allocator("FairShare"));
    turn.or(failing).or_else(stuck).or_else(allocator).or_else(own).filter(|_| !survey.cluster().stopping())
}

fn progress(survey: &Survey, workers: &WorkerCounts) -> Option<Explanation> {
    let finishing = survey.workers.iter().any(|worker| worker.fenced_busy && !worker.clear);
    if survey.cluster().stopping() {
        let left = survey.master.is_some() || !survey.workers.is_empty();
        left.then(|| Reason::Draining.because("workers stop as they fall idle, and then the master"))
    } else if workers.outdated > 0 {
        Some(Reason::Updating.because("outdated workers are replaced as they fall idle"))
    } else if survey.lockstep != survey.cluster().lockstep {
        Some(
            Reason::WaitingForIdle
                .because("the new image or secret takes effect when no application or driver is left"),
        )
    } else if survey.master_is_outdated() {
        Some(Reason::WaitingForIdle.because("the master is replaced when no application or driver is left"))
    } else {
        finishing.then(|| Reason::Draining.because("fenced workers are finishing their work"))
    }
}

fn no_storage() -> Explanation {
    Reason::NoStorage
        .because("losing the master's pod would end every running application: set spec.master.storage")
}

fn waiting(
    survey: &Survey,
    want: &Want,
    limit: Option<&Explanation>,
    previous: &ClusterStatus,
) -> Vec<Waiting> {
    if survey.reading().is_none() {
        return if survey.cluster().stopping() { Vec::new() } else { previous.waiting.clone() };
    }
    let waiting = want.askers.iter().take(LISTED).map(|asker| {
        let finding = asker.finding.clone().or_else(|| stopped(survey)).or_else(|| limit.cloned());
        let finding = finding.unwrap_or_else(|| Reason::WorkersStarting.because("workers are on their way"));
        let app_id = printable(asker.id, 128);
        let before = previous.waiting.iter().find(|before| before.app_id == app_id);
        Waiting {
            since: before.map_or(Time(whole_seconds(survey.now)), |before| before.since.clone()),
            app_id,
            user: asker.user.into(),
            reason: finding.reason.name().into(),
            message: finding.message,
        }
    });
    waiting.collect()
}

/// `None` while the master's word is unknown, and the last list stands.
fn holders(survey: &Survey) -> Option<Vec<Holder>> {
    let Some(reading) = survey.reading() else { return survey.master.is_none().then(Vec::new) };
    let mut holders: Vec<_> =
        reading.master.applications.iter().filter(|application| application.cores > 0).collect();
    holders.sort_by_key(|application| std::cmp::Reverse(application.cores));
    let holders = holders.into_iter().take(LISTED).map(|application| Holder {
        app_id: printable(&application.id, 128),
        name: application.name.clone(),
        user: application.user.clone(),
        cores: application.cores,
    });
    Some(holders.collect())
}
