//! The annotation that says why the operator ends a driver. It is written in the same patch that ends the pod, so
//! whichever operator sees the end also knows its cause. Later releases must read what this one writes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub cause: StopCause,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopCause {
    /// A person suspended its Application.
    Suspended,
    Timeout,
    /// Its node is cordoned, or it has the drain annotation.
    Drain,
    /// The master no longer knows its application, so it would wait for executors for ever.
    MasterLost,
    ClusterSuspended,
    ClusterDeleted,
}

impl Stop {
    pub fn parse(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok()
    }

    pub fn annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_stored_form_does_not_change() {
        let stored = r#"{"cause":"MasterLost","since":"2027-01-02T03:04:05Z"}"#;
        let stop = Stop { cause: StopCause::MasterLost, since: "2027-01-02T03:04:05Z".parse().unwrap() };
        assert_eq!(Stop::parse(stored), Some(stop));
        assert_eq!(stop.annotation(), stored);
    }
}
