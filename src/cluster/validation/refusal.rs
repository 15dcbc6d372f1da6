//! Why a spec is not acted on, and the status that says so.

use jiff::Timestamp;
use tidepool_api::field::Invalid;
use tidepool_api::reason::Reason;
use tidepool_api::status::{ClusterStatus, ConditionType};

use crate::cluster::status::condition;
use crate::runtime::conditions::Conditions;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// With what the API server gave in place of a verdict.
    #[error("cannot ask Kubernetes whether it would take the new spec's pods: {0}")]
    Undecided(String),
}

impl Refusal {
    /// The status as it was, with the cause.
    pub fn status(&self, generation: i64, previous: &ClusterStatus, now: Timestamp) -> ClusterStatus {
        let was_invalid = previous.observed_generation == generation
            && previous.gives(ConditionType::Ready, &[Reason::InvalidSpec]);
        let (reason, until) = match self {
            Self::Invalid(_) => (Reason::InvalidSpec, "the spec is fixed"),
            Self::Undecided(_) if was_invalid => return previous.clone(),
            Self::Undecided(_) => (Reason::ApplyFailed, "Kubernetes has answered"),
        };
        let mut status = ClusterStatus {
            observed_generation: generation,
            suspended_at: None,
            connect_url: None,
            ui_url: None,
            stages: Vec::new(),
            ..previous.clone()
        };
        let maker = Conditions { previous: &previous.conditions, generation: Some(generation), now };
        for (kind, message) in [
            (ConditionType::Ready, self.to_string()),
            (ConditionType::Observed, format!("nothing is scaled until {until}")),
        ] {
            let fresh = condition(&maker, kind, false, reason.because(message));
            match status.conditions.iter_mut().find(|condition| condition.type_ == fresh.type_) {
                Some(condition) => *condition = fresh,
                None => status.conditions.push(fresh),
            }
        }
        status
    }
}
