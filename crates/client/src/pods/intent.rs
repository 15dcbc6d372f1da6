//! The annotation that says a pod is being stopped. It is written before the fence, so that an
//! operator which dies in between leaves a record. Later releases must read what this one writes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidepool_api::reason::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intent {
    pub cause: Cause,
    /// A drain's timeout counts from here.
    pub since: Timestamp,
    /// The queue's `reclaimTimeout` when the worker was reclaimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u64>,
    /// A replacement has registered since the fence, so the master has scheduled again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    /// A restarted master forgets its fences, so a worker can be fenced again. Each fence that needs a
    /// replacement has a number of its own, since one that arrived earlier does nothing for it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub fence: u32,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Intent {
    pub fn new(cause: Cause, since: Timestamp) -> Self {
        Self { cause, since, timeout_seconds: None, replaced: false, fence: 0 }
    }

    /// An annotation that does not parse is no intent, which never stops anything.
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
    fn what_the_first_release_wrote_still_opens() {
        let since = "2026-01-02T03:04:05Z".parse().unwrap();
        let plain = r#"{"cause":"Surplus","since":"2026-01-02T03:04:05Z"}"#;
        assert_eq!(Intent::parse(plain), Some(Intent::new(Cause::Surplus, since)));
        let full =
            r#"{"cause":"Reclaim","since":"2026-01-02T03:04:05Z","timeoutSeconds":600,"replaced":true}"#;
        let intent =
            Intent { timeout_seconds: Some(600), replaced: true, ..Intent::new(Cause::Reclaim, since) };
        assert_eq!(Intent::parse(full), Some(intent));
        assert_eq!(Intent::parse(&intent.annotation()), Some(intent));
        assert_eq!(intent.annotation().len(), full.len());
        let again = r#"{"cause":"Drain","fence":2,"since":"2026-01-02T03:04:05Z"}"#;
        let intent = Intent { fence: 2, ..Intent::new(Cause::Drain, since) };
        assert_eq!(Intent::parse(again), Some(intent));
        assert_eq!(Intent::parse(&intent.annotation()), Some(intent));
    }
}
