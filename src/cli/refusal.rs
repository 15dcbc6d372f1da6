//! An error as one line, in which a right that is missing is named.

use crate::http::NO_PORT_FORWARD;
use crate::text::printable;

/// kube's own text for a refusal is a dump of the reply, which each of its causes repeats.
pub fn plain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if cause.to_string().contains(NO_PORT_FORWARD) {
            return NO_PORT_FORWARD.into();
        } else if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            parts.push(printable(&status.message, 2000));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

pub fn is_refusal(error: &anyhow::Error) -> bool {
    plain(error) == NO_PORT_FORWARD
}
