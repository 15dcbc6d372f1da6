//! An error as one line, in which a right that is missing is named.

use kube::client::UpgradeConnectionError;

use crate::http::NO_PORT_FORWARD;
use crate::text::printable;

/// kube's own text for a refusal is a dump of the reply, which each of its causes repeats.
pub fn plain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        let last = match cause.downcast_ref() {
            _ if cause.to_string().contains(NO_PORT_FORWARD) => return NO_PORT_FORWARD.into(),
            Some(kube::Error::Api(status)) => printable(&status.message, 2000),
            Some(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code))) => {
                code.to_string()
            }
            _ => {
                parts.push(cause.to_string());
                continue;
            }
        };
        parts.push(last);
        break;
    }
    parts.join(": ")
}

pub fn is_refusal(error: &anyhow::Error) -> bool {
    plain(error) == NO_PORT_FORWARD
}
