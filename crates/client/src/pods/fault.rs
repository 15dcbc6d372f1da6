//! Why a pod cannot be made, cannot start or has ended. Kubernetes' words are classified here, once, so that no
//! decision has to search them.

use std::fmt;

const IMAGE_REASONS: &[&str] = &["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
/// The scheduler and quotas give no reason of their own for a lack of room.
const NO_ROOM_PHRASES: &[&str] = &["Insufficient", "Too many pods", "exceeded quota"];

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The image cannot be pulled.
    Image,
    OutOfMemory,
    /// The pod names an object that does not exist, such as a claim.
    MissingObject,
    /// The nodes or a quota have no room for the pod. That may pass by itself.
    NoRoom,
    /// The API server gave no verdict on the pod, so there may be nothing wrong with it.
    NoVerdict,
    Other,
}

impl Fault {
    /// `reason` is the word that a pod's status has beside the message, if it has one.
    pub fn new(reason: Option<&str>, message: String) -> Self {
        let kind = match reason {
            Some("OOMKilled") => FaultKind::OutOfMemory,
            Some(reason) if IMAGE_REASONS.contains(&reason) => FaultKind::Image,
            _ if message.contains("not found") => FaultKind::MissingObject,
            _ if NO_ROOM_PHRASES.iter().any(|phrase| message.contains(phrase)) => FaultKind::NoRoom,
            _ => FaultKind::Other,
        };
        Self { kind, message }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_classified_by_its_reason_and_then_by_its_message() {
        for (reason, message, kind) in [
            (Some("ErrImagePull"), "manifest for spark:5 not found", FaultKind::Image),
            (Some("OOMKilled"), "OOMKilled, exit code 137", FaultKind::OutOfMemory),
            (Some("Unschedulable"), "persistentvolumeclaim \"data\" not found", FaultKind::MissingObject),
            (Some("Unschedulable"), "0/3 nodes are available: 3 Insufficient cpu", FaultKind::NoRoom),
            (Some("Unschedulable"), "0/3 nodes are available: 3 had untolerated taint", FaultKind::Other),
            (None, "exceeded quota: team, requested: pods=1", FaultKind::NoRoom),
            (Some("CrashLoopBackOff"), "back-off restarting ImageResizer", FaultKind::Other),
        ] {
            assert_eq!(Fault::new(reason, message.into()).kind, kind, "{message}");
        }
    }
}
