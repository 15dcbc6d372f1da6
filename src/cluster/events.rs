//! What a round tells in events: one note for each kind of thing that it did, and for each change.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use tidepool_api::reason::{Cause, Reason};
use tidepool_api::status::{ClusterStatus, ConditionType};

use super::action::{Action, NewWorker, Outcomes};
use crate::runtime::conditions::holds;
use crate::runtime::events::Note;
use crate::runtime::writer::Outcome;

pub fn of_actions(outcomes: &Outcomes) -> Vec<Note> {
    let mut pods = BTreeMap::<_, Vec<&str>>::new();
    for (action, _) in outcomes.iter().filter(|(_, outcome)| *outcome == Outcome::Done) {
        let stop = |verb, cause: Cause| {
            (verb, cause.into(), matches!(cause, Cause::DrainTimeout | Cause::StartTimeout | Cause::Ended))
        };
        let (what, pod): ((&str, &str, bool), _) = match action {
            Action::Create(NewWorker { name, replaces: None, .. }) => {
                (("Created", "SlotGranted", false), name)
            }
            Action::Create(NewWorker { name, .. }) => (("Created", "Replacement", false), name),
            Action::Fence { pod, intent, .. } => (stop("Fenced", intent.cause), &pod.name),
            Action::Delete { pod, cause, .. } => (stop("Deleted", *cause), &pod.name),
            Action::ForceDelete { pod } => (("Deleted", Reason::NodeLost.name(), true), &pod.name),
            _ => continue,
        };
        pods.entry(what).or_default().push(pod);
    }
    let note = |((verb, reason, warning), pods): ((&str, &str, bool), Vec<&str>)| Note {
        warning,
        action: verb.into(),
        reason: reason.into(),
        text: format!("{verb} {}", pods.join(", ")),
    };
    pods.into_iter().map(note).collect()
}

/// A note for each condition whose reason has changed, unless that is only what a start looks like.
pub fn of_conditions(status: &ClusterStatus, previous: &ClusterStatus) -> Vec<Note> {
    let usual = [
        Reason::MasterStarting,
        Reason::GatewayStarting,
        Reason::Suspended,
        Reason::Deleting,
        Reason::Paused,
    ];
    let note = |condition: &Condition| {
        let kind = condition.type_.parse().ok()?;
        let before = previous.condition(&condition.type_);
        // A cluster that is ready has a message only to warn of its spec.
        let warns = kind == ConditionType::Ready && holds(condition) && !condition.message.is_empty();
        if before
            .is_some_and(|old| old.reason == condition.reason && (!warns || old.message == condition.message))
        {
            return None;
        }
        let is_bad = match kind {
            ConditionType::Ready => warns || !holds(condition),
            ConditionType::Observed if before.is_some_and(holds) && !holds(condition) => true,
            ConditionType::Limited if holds(condition) => true,
            ConditionType::Progressing if holds(condition) => status.gives(kind, &[Reason::UpdateFailing]),
            ConditionType::Gateway
            | ConditionType::Connect
            | ConditionType::History
            | ConditionType::Warehouse => !holds(condition),
            ConditionType::Authenticated if !status.gives(kind, &[Reason::Closed]) => true,
            _ => return None,
        };
        let text = format!("{} is {}. {}", condition.type_, condition.status, condition.message);
        Some(Note {
            warning: is_bad && !status.gives(kind, &usual),
            action: condition.type_.clone(),
            reason: condition.reason.clone(),
            text: text.trim_end().into(),
        })
    };
    status.conditions.iter().filter_map(note).collect()
}
