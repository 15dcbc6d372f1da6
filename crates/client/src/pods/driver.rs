//! What is read back from the pod of an Application's driver.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;
use tidepool_api::{names, spark_conf};
use tidepool_common::text::printable;
use tidepool_launcher::failure::{self, Failure};

use super::{CONF_ANNOTATION, Stop};

#[derive(Clone, Debug, PartialEq)]
pub struct DriverView {
    pub attempt: u32,
    /// Its Application's name, or that of its schedule, or a Connect server's own.
    pub application: String,
    pub user: String,
    /// It is a client of the Connect server, so the master never lists it.
    pub is_shared: bool,
    /// It has our finalizer.
    pub is_held: bool,
    /// Some container of it runs or may, if only a sidecar.
    pub takes_room: bool,
    /// Its kubelet has been told to end it.
    pub is_stopping: bool,
    /// Why, if the operator told it to end an attempt.
    pub stop: Option<Stop>,
    /// Of the spec that it was made from. Earlier releases did not record it.
    pub spec_digest: Option<String>,
    pub ui_port: u16,
    /// Once the driver surely does not run, and never will.
    pub end: Option<End>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct End {
    /// `None` if it never started, or went with its node.
    pub exit_code: Option<i32>,
    pub at: Option<Timestamp>,
    /// Kubernetes' word for the pod's end, or else the container's.
    pub reason: String,
    /// The exception that ended it, or what Kubernetes says.
    pub message: String,
    /// What kind of failure its exception shows.
    pub failure: failure::Kind,
    /// It was evicted, deleted or turned away by its node before it ended by itself.
    pub was_interrupted: bool,
    /// What Kubernetes says of that.
    pub disruption: String,
    /// False only if it surely never started.
    pub may_have_run: bool,
}

impl DriverView {
    pub fn of(pod: &Pod) -> Option<Self> {
        let attempt = pod.annotations().get(names::ATTEMPT)?.parse().ok()?;
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref());
        // No pod is bound to a node once it is being deleted.
        let is_over = status
            .is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")))
            || (pod.metadata.deletion_timestamp.is_some() && spec.node_name.is_none());
        let application = [names::SCHEDULE, names::APPLICATION].iter().find_map(|key| pod.labels().get(*key));
        let settings = pod.annotations().get(CONF_ANNOTATION);
        let ui_port = settings.and_then(|text| spark_conf::property(text, "spark.ui.port")?.parse().ok());
        Some(Self {
            attempt,
            stop: pod.annotations().get(names::STOP).and_then(|text| Stop::parse(text)),
            spec_digest: pod.annotations().get(names::SPEC_DIGEST).cloned(),
            ui_port: ui_port.unwrap_or(names::DRIVER_UI_PORT),
            application: application.cloned().unwrap_or_else(|| pod.name_any()),
            user: pod.annotations().get(names::USER).map(|user| printable(user, 100)).unwrap_or_default(),
            is_shared: pod.annotations().contains_key(names::SHARED),
            is_held: pod.finalizers().iter().any(|finalizer| finalizer == names::OUTCOME_FINALIZER),
            takes_room: !is_over,
            is_stopping: spec.active_deadline_seconds == Some(1),
            end: end(pod, status.unwrap_or(&PodStatus::default()), is_over),
        })
    }
}

fn end(pod: &Pod, status: &PodStatus, is_over: bool) -> Option<End> {
    let spark =
        status.container_statuses.iter().flatten().find(|container| container.name == names::CONTAINER);
    let ended = spark.and_then(|spark| spark.state.as_ref()?.terminated.as_ref());
    // The kubelet makes up an exit code for a container that it cannot find.
    let ended = ended.filter(|ended| ended.reason.as_deref() != Some("ContainerStatusUnknown"));
    if ended.is_none() && !is_over {
        return None;
    }
    let at = ended.and_then(|ended| Some(ended.finished_at.as_ref()?.0));
    let grace = Duration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs());
    let deleted = pod.metadata.deletion_timestamp.as_ref().and_then(|time| time.0.checked_sub(grace).ok());
    let disruption = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "DisruptionTarget" && condition.status == "True");
    let disrupted = disruption
        .map(|condition| condition.last_transition_time.as_ref().map_or(Timestamp::MIN, |time| time.0));
    // The kubelet reports its own evictions only once the containers have ended.
    let by_kubelet =
        disruption.is_some_and(|condition| condition.reason.as_deref() == Some("TerminationByKubelet"));
    let was_turned_away =
        status.reason.as_deref().is_some_and(|reason| !["Evicted", "DeadlineExceeded"].contains(&reason));
    let was_interrupted = by_kubelet
        || [deleted, disrupted].into_iter().flatten().any(|since| at.is_none_or(|at| since <= at))
        || (ended.is_none() && was_turned_away);
    let failure =
        ended.and_then(|ended| ended.message.as_deref()).map(Failure::from_message).unwrap_or_default();
    let message = status.message.clone().filter(|_| status.reason.as_deref() != Some("DeadlineExceeded"));
    let is_bound = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    let disruption = message.as_ref().or(disruption.and_then(|condition| condition.message.as_ref()));
    Some(End {
        may_have_run: is_bound && (ended.is_some() || spark.is_some_and(has_run) || !is_from_kubelet(status)),
        disruption: printable(disruption.map_or("", |text| text.trim()), 400),
        exit_code: ended.map(|ended| ended.exit_code),
        at,
        reason: status.reason.clone().or(ended.and_then(|ended| ended.reason.clone())).unwrap_or_default(),
        message: printable(&message.unwrap_or(failure.exception), 700),
        failure: failure.kind,
        was_interrupted,
    })
}

/// Kubernetes also ends the pods of a node that is lost, whose kubelet may not have reported a start. It then leaves
/// their containers as they were last reported, while a kubelet gives a reason or ends a container.
fn is_from_kubelet(status: &PodStatus) -> bool {
    let mut containers = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let was_ended = |container: &ContainerStatus| {
        let ended = container.state.as_ref().and_then(|state| state.terminated.as_ref());
        ended.is_some_and(|ended| ended.exit_code != 0)
    };
    status.reason.as_deref().is_some_and(|reason| reason != "NodeLost") || containers.any(was_ended)
}

/// For a container that has no exit code of its own. The kubelet notes one that it lost as a last state.
fn has_run(container: &ContainerStatus) -> bool {
    container.container_id.as_ref().is_some_and(|id| !id.is_empty())
        || container.state.as_ref().is_some_and(|state| state.running.is_some())
        || container.last_state.as_ref().is_some_and(|state| state.terminated.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tidepool_testkit::{merged, typed};

    use super::*;

    #[test]
    fn only_what_came_before_a_drivers_own_end_interrupts_it() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let container =
            |state: Value| json!({"status": {"containerStatuses": [{"name": "spark", "state": state}]}});
        let failed = container(json!({"terminated": {"exitCode": 1, "finishedAt": time(100)}}));
        let deleted = |at: i64| json!({"metadata": {"deletionTimestamp": time(at + 30), "deletionGracePeriodSeconds": 30}});
        let target = json!({"status": {"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
        for (one, other, expected) in [
            (failed.clone(), json!({}), Some((Some(1), false))),
            (failed.clone(), deleted(99), Some((Some(1), true))),
            (failed, deleted(101), Some((Some(1), false))),
            (container(json!({"running": {}})), deleted(99), None),
            (container(json!({"running": {}})), target, Some((None, true))),
            (json!({"spec": {"nodeName": null}}), deleted(99), Some((None, true))),
            (json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}}), json!({}), Some((None, true))),
            (json!({"status": {"phase": "Failed"}}), json!({}), Some((None, false))),
        ] {
            let base = json!({"metadata": {"annotations": {names::ATTEMPT: "1"}}, "spec": {"nodeName": "n", "containers": []}});
            let pod = merged(merged(base, one), other);
            let end = DriverView::of(&typed(pod.clone())).unwrap().end;
            assert_eq!(end.map(|end| (end.exit_code, end.was_interrupted)), expected, "{pod}");
        }
    }

    #[test]
    fn a_driver_may_have_run_unless_its_kubelet_or_the_lack_of_a_node_says_otherwise() {
        let unknown = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
        let spark = |rest: Value| json!({"containerStatuses": [merged(json!({"name": "spark"}), rest)]});
        let collected = json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"});
        for (node, status, may_have_run) in [
            (None, json!({}), false),
            (Some("n"), json!({"reason": "OutOfcpu"}), false),
            (Some("n"), spark(json!({"state": unknown})), false),
            (Some("n"), spark(json!({"state": unknown, "lastState": unknown})), true),
            (Some("n"), spark(json!({"state": unknown, "containerID": "containerd://1"})), true),
            (Some("n"), spark(json!({"state": {"running": {}}})), true),
            (Some("n"), spark(json!({"state": {"terminated": {"exitCode": 143}}})), true),
            (Some("n"), json!({"conditions": [collected]}), true),
            // After the taint `out-of-service`, only the phase changes.
            (Some("n"), spark(json!({"state": {"waiting": {"reason": "ContainerCreating"}}})), true),
        ] {
            let pod = json!({
                "metadata": {"annotations": {names::ATTEMPT: "1"}},
                "spec": {"nodeName": node, "containers": []},
                "status": merged(json!({"phase": "Failed"}), status),
            });
            let end = DriverView::of(&typed(pod.clone())).unwrap().end.unwrap();
            assert_eq!(end.may_have_run, may_have_run, "{pod}");
        }
    }
}
