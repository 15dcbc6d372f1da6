//! What is said of the server: in the Cluster's status, and to the gateway's callers.

use tidepool_api::reason::{Cause, Explanation, Reason};
use tidepool_client::pods::End;
use tidepool_client::pods::{ContainerState, PodView};
use tidepool_launcher::failure::Kind as FailureKind;
use tidepool_wire::exchange::GatewayConfig;

use super::{Connect, end, is_called, is_cooling_down, server};
use crate::cluster::drivers::Answer;
use crate::cluster::shared;
use crate::cluster::state::ClusterState;

impl Connect {
    /// Whether a call would be served, and why. `answer` is the drivers' line's to its claim.
    pub fn condition(
        &self,
        state: &ClusterState,
        stopped: Option<&Explanation>,
        answer: Option<&Answer>,
    ) -> Option<(bool, Explanation)> {
        let url = super::url(state.cluster())?;
        let (gateway, pod) = (state.observed.gateway.as_ref(), server(state).filter(|pod| !pod.deleting));
        let is_called = is_called(gateway, &state.observed.claims);
        let waits = match (answer, pod.map(|pod| &pod.container)) {
            (Some(Answer::Wait(why)), _) if ![Reason::Queued, Reason::Waking].contains(&why.reason) => {
                Some(why.clone())
            }
            (_, Some(ContainerState::Stuck(why))) => {
                Some(Reason::Unschedulable.because(format!("its server has no node: {why}")))
            }
            _ => self.refused.as_ref().filter(|_| is_called).map(|refused| refused.why.clone()),
        };
        let secret =
            gateway.and_then(|report| report.fault.as_ref()).map(|fault| Reason::BadSecret.because(fault));
        if let Some(why) = stopped.cloned().or(secret).or_else(|| failure(pod?)).or(waits) {
            return Some((false, why));
        }
        let why = match (pod.filter(|pod| end(pod).is_none()), self.leaving) {
            (None, _) if !is_called => {
                Reason::Asleep.because(format!("the next call to {url} starts its server"))
            }
            (pod, _) if !pod.is_some_and(PodView::is_ready) => {
                Reason::Waking.because(format!("calls to {url} wait for its server"))
            }
            (_, None) => Reason::Awake.because(format!("its server is at {url}")),
            (_, Some((cause, _))) => Reason::Awake.because(format!(
                "its server at {url} makes way for {} at its first lull, and its sessions end",
                if cause == Cause::Drain { "a drain" } else { "an update" }
            )),
        };
        Some((true, why))
    }

    /// `why` is its condition's.
    pub fn notice(&self, state: &ClusterState, why: Option<&Explanation>) -> GatewayConfig {
        let pod = server(state);
        let delay = why.map(|why| format!("{} ({})", why.message, why.reason.name()));
        let has_failed = pod.is_some_and(|pod| {
            !pod.deleting && failure(pod).is_some() && (end(pod).is_none() || is_cooling_down(state, pod))
        });
        let is_hopeless = has_failed
            || why.is_some_and(|why| why.reason == Reason::PackagesFailed)
            || state.cluster().stopping()
            || self.refused.as_ref().is_some_and(|failure| failure.is_waiting(state.now));
        let pod = pod.filter(|pod| end(pod).is_none());
        let connect = state.cluster().connect.as_ref();
        let refusal = match &delay {
            None => Some("spec.connect.enabled is false".into()),
            Some(delay) if is_hopeless => Some(delay.clone()),
            Some(_) => None,
        };
        GatewayConfig {
            server: pod.map(|pod| pod.uid.clone()),
            close_after_seconds: pod.and_then(|pod| self.idle_timeout(state, pod)).map(|time| time.as_secs()),
            session_timeout_seconds: connect.map(|connect| connect.idle_timeout.as_secs()),
            shared_jobs: (connect.is_some() && state.fresh_until.is_some())
                .then(|| shared::running(state).into_iter().map(String::from).collect()),
            refusal,
            delay,
            ..GatewayConfig::default()
        }
    }
}

fn failure(pod: &PodView) -> Option<Explanation> {
    let Some(end) = end(pod) else {
        let ContainerState::Stuck(why) = &pod.container else { return None };
        return pod
            .node
            .as_ref()
            .map(|_| Reason::ServerFailed.because(format!("its server cannot start: {why}")));
    };
    let image = pod.image_and_auth.as_ref().map_or("", |image_and_auth| &image_and_auth.image);
    let raise = ": raise spec.connect.memory";
    let why = match end.failure {
        _ if end.was_interrupted => return None,
        FailureKind::MainClassNotFound => Reason::NoConnectServer.because(format!(
            "the image {image} has no Connect server: use Spark 4, or add org.apache.spark:spark-connect to spark.jars.packages \
             in spec.connect.sparkConf"
        )),
        _ if end.reason == "OOMKilled" => Reason::OOMKilled.because(format!("its server ran out of memory{raise}")),
        _ if end.exit_code == Some(137) => Reason::ServerFailed.because("its server was killed"),
        kind => {
            let hint = if kind == FailureKind::DriverOutOfHeap { raise } else { "" };
            let End { reason, message, .. } = end;
            let name = &pod.name;
            Reason::ServerFailed.because(format!("its server ended ({reason}), as the log of pod {name} shows. {message}{hint}"))
        }
    };
    Some(why)
}
