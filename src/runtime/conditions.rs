//! Conditions that stay the same from round to round unless what they say changes.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::clock::whole_seconds;

/// Makes the conditions of one status.
pub struct Conditions<'a> {
    pub previous: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    pub fn make(&self, kind: &str, holds: bool, reason: &str, message: String) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.previous.iter().find(|before| before.type_ == kind && before.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(Time(whole_seconds(self.now)), |before| before.last_transition_time.clone()),
        }
    }
}

pub fn holds(condition: &Condition) -> bool {
    condition.status == "True"
}
