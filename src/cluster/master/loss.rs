//! A master whose node is lost. Kubernetes would leave its pod Terminating, and start no other, for ever.

use std::time::Duration;

use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::PodView;

use crate::cluster::action::Action;
use crate::cluster::state::ClusterState;

/// A master that still answers has lost only its kubelet, and one missed poll does not show otherwise.
const SILENCE: Duration = Duration::from_secs(10);

/// The node that the last master was lost with, until another is ready.
#[derive(Clone, Debug, Default)]
pub struct Loss(Option<String>);

impl Loss {
    pub fn observe(&mut self, state: &ClusterState) {
        if let Some(pod) = lost(state) {
            self.0.clone_from(&pod.node);
        } else if state.master.is_some_and(PodView::is_ready) || state.cluster().stopping() {
            self.0 = None;
        }
    }

    pub fn explain(&self, state: &ClusterState) -> Option<Explanation> {
        let node = self.0.as_ref()?;
        let next = match lost(state) {
            Some(pod) if may_be_replaced(pod) => "the master is being replaced".into(),
            Some(_) => {
                "this master is from before recovery volumes were locked, and may still write to its own: \
                        once the node is off, delete the Node"
                    .into()
            }
            None => format!("now {}", super::unready(state)?.message),
        };
        Some(Reason::NodeLost.because(format!("the master's node {node} was lost: {next}")))
    }
}

/// `silence` is how long there has been no snapshot.
pub fn abandon(state: &ClusterState, silence: Duration) -> Option<Action> {
    let pod = lost(state).filter(|pod| silence >= SILENCE && may_be_replaced(pod))?;
    Some(Action::ForceDelete { pod: pod.into() })
}

fn lost<'a>(state: &ClusterState<'a>) -> Option<&'a PodView> {
    let reason = state.observed.spark.as_ref().err()?.reason;
    let is_silent = matches!(reason, Reason::MasterDown | Reason::MasterUnreachable | Reason::MasterSlow);
    state.master.filter(|pod| is_silent && state.is_lost(pod))
}

/// The node may be only cut off, with the master still running on it.
fn may_be_replaced(pod: &PodView) -> bool {
    !pod.recovers || pod.locks_recovery
}
