//! Why running applications would not outlive the master's pod, and what to do about it.

use std::time::Duration;

use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::status::{ClusterStatus, ConditionType};

use super::{
    DefaultClaim, Fault, Offer, SCHEDULE_TIMEOUT, START_TIMEOUT, Stage, exists, is_mounted_by, is_up,
};
use crate::cluster::converge::Children;
use crate::cluster::master::{CLAIM, DEFAULT_CLAIM};
use crate::cluster::state::ClusterState;
use crate::runtime::conditions::holds;

const ASK_AGAIN: &str = "and run `tidepool restart`, or set spec.master.storage";

impl DefaultClaim {
    /// Of the master that runs. While there is none, of the one that would.
    pub fn unrecoverable(
        &self,
        state: &ClusterState,
        children: &Children,
        previous: &ClusterStatus,
    ) -> Option<Explanation> {
        if self.is_recoverable(state) {
            return None;
        }
        if let Some(cause) = self.cause(state, children) {
            let message = format!("losing the master's pod would end every running application: {cause}");
            return Some(Reason::NoStorage.because(message));
        }
        // A new leader repeats what the last one found until it has an answer of its own.
        let earlier =
            previous.condition(ConditionType::Recoverable.into()).filter(|condition| !holds(condition));
        let unknown = "it is not yet known whether the master can have a recovery claim";
        Some(Reason::NoStorage.because(earlier.map_or(unknown, |condition| &condition.message)))
    }

    /// Adds to why the master is not ready how long the claim can be the cause.
    pub fn explain_wait(&self, state: &ClusterState, unready: Explanation) -> Explanation {
        let Some(stall) = &self.stall else { return unready };
        let next = match stall.stage {
            Stage::Trying => "goes without it",
            Stage::Proven => "gets an empty one",
            Stage::Discarding | Stage::GivenUp { .. } => return unready,
        };
        unready.reason.because(format!(
            "{} (if its recovery claim holds it up for {}, it {next})",
            unready.message,
            minutes(self.timeout(stall, state))
        ))
    }

    fn is_recoverable(&self, state: &ClusterState) -> bool {
        let has_default_claim = exists(state);
        let is_proven = self.record.is_some_and(|record| record.stage == Stage::Proven);
        match state.master {
            Some(pod) if is_mounted_by(pod, state.cluster()) => {
                has_default_claim && (is_proven || is_up(pod, state))
            }
            Some(pod) => pod.recovers,
            None if state.cluster().master.storage.is_some() => state.child(CLAIM).is_some(),
            None => has_default_claim && is_proven,
        }
    }

    /// `None` while the API server has yet to say.
    fn cause(&self, state: &ClusterState, children: &Children) -> Option<String> {
        let cluster = state.cluster();
        if cluster.master.storage.is_some() {
            return Some("spec.master.storage takes effect with the next master".into());
        }
        if !cluster.master.wants_default_claim {
            return Some("spec.master.defaultStorage is false: remove it, or set spec.master.storage".into());
        }
        let name = DEFAULT_CLAIM.name(&cluster.name);
        let Some(record) = self.record else { return why_no_claim(state, children, &name) };
        let is_deleted = state.child(DEFAULT_CLAIM).is_some_and(|claim| claim.deleting);
        Some(match record.stage {
            Stage::GivenUp { fault, .. } => why_given_up(fault, &name),
            Stage::Discarding => {
                format!("no master could start with the claim {name}, which is being replaced")
            }
            _ if is_deleted => {
                format!("the claim {name} is being deleted, and the next master gets a new one")
            }
            _ if state.master.is_some_and(|pod| !pod.recovers) => format!(
                "this master started without the claim {name}, and the next one gets it: `tidepool restart` \
                 replaces the master once no application is left"
            ),
            _ => format!("no master has started with the claim {name} yet"),
        })
    }
}

fn why_no_claim(state: &ClusterState, children: &Children, name: &str) -> Option<String> {
    Some(match &state.desired.claim_offer {
        Offer::NotAsked => return None,
        offer if offer.is_worth_asking_again() => return None,
        Offer::NoDefaultClass => format!("no default StorageClass was found: add one {ASK_AGAIN}"),
        Offer::Refused(message) => {
            format!("Kubernetes refuses the master a claim: allow it {ASK_AGAIN}. Kubernetes says: {message}")
        }
        Offer::Unanswered { error, .. } => {
            format!("the dry run of the claim {name} failed: fix that {ASK_AGAIN}. The error is: {error}")
        }
        Offer::Granted => match children.failure_of(DEFAULT_CLAIM) {
            Some(failure) => format!("the claim {name} cannot be made: {}", failure.message),
            None => format!("the claim {name} has not been made yet"),
        },
    })
}

fn why_given_up(fault: Fault, name: &str) -> String {
    let schedule = minutes(SCHEDULE_TIMEOUT);
    let start = minutes(START_TIMEOUT);
    let (what, fix) = match fault {
        Fault::Unbound => (
            format!("it got no volume within {schedule}"),
            "check that the default StorageClass provisions volumes",
        ),
        Fault::Unscheduled => (
            format!("no node took a master with its volume within {schedule}"),
            "check that the default StorageClass makes volumes that the master's nodes can reach",
        ),
        Fault::Unstarted => (
            format!("a master with it did not start within {start}"),
            "check that volumes of the default StorageClass mount and are writable",
        ),
    };
    format!("the claim {name} was given up, because {what}: {fix} {ASK_AGAIN}")
}

fn minutes(time: Duration) -> String {
    format!("{} min", time.as_secs() / 60)
}
