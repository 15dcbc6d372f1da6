//! Kubernetes events, and the matching log lines.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;

use super::kubernetes::{Kubernetes, creating};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1000;

pub struct Note {
    pub warning: bool,
    pub action: String,
    pub reason: String,
    pub text: String,
}

/// An event that cannot be written is only logged.
pub async fn publish(kubernetes: &Kubernetes, regarding: ObjectReference, mut note: Note, now: Timestamp) {
    note.text.truncate(note.text.floor_char_boundary(NOTE_BYTES));
    tracing::info!(reason = note.reason, "{}", note.text);
    let events = kubernetes.typed::<Event>(regarding.namespace.as_deref().unwrap_or_default());
    let name = format!("{}.{:x}", regarding.name.as_deref().unwrap_or_default(), now.as_nanosecond());
    let event = Event {
        metadata: ObjectMeta { name: Some(name), ..Default::default() },
        event_time: Some(MicroTime(now)),
        type_: Some(if note.warning { "Warning" } else { "Normal" }.into()),
        action: Some(note.action),
        reason: Some(note.reason),
        note: Some(note.text),
        regarding: Some(regarding),
        reporting_controller: Some("tidepool.dev/operator".into()),
        reporting_instance: Some("tidepool".into()),
        ..Default::default()
    };
    if let Err(error) = kubernetes.call(events.create(&creating(), &event)).await {
        tracing::debug!(%error, "cannot write an event");
    }
}
