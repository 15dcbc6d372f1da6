//! An error as one line, in which a right that is missing is named.

use tidepool_common::text::printable;

use crate::port_forward::FORBIDDEN;

/// kube's own text for a refusal is a dump of the reply, which each of its causes repeats.
pub fn plain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if cause.to_string().contains(FORBIDDEN) {
            return FORBIDDEN.into();
        } else if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            parts.push(printable(&status.message, 2000));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

pub fn is_refusal(error: &anyhow::Error) -> bool {
    plain(error) == FORBIDDEN
}

/// Whether the API server could not be reached or its reply broke off, so that the same request may work later.
pub fn is_network_failure(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        // A stream of log lines wraps its errors.
        let wrapped = cause.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
        let cause = wrapped.map_or(cause, |wrapped| wrapped);
        // Renewing a token needs the network too.
        matches!(
            cause.downcast_ref(),
            Some(kube::Error::HyperError(_) | kube::Error::Service(_) | kube::Error::Auth(_))
        )
    })
}
