//! Reaching a pod's ports through the API server.

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tidepool_wire::http::{Error, Route, Stream, Tunnel};

pub const FORBIDDEN: &str =
    "you may not port-forward to pods: ask for `get` and `create` on pods/portforward";

pub fn route(pods: Api<Pod>, pod: String) -> Route {
    Route::Through(Arc::new(PortForward { pods, pod }))
}

/// Says why the API server forwarded no port.
pub fn explain(error: kube::Error) -> Error {
    Error::Unreachable(match error {
        kube::Error::Api(status) if status.code == 403 => FORBIDDEN.into(),
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    })
}

struct PortForward {
    pods: Api<Pod>,
    pod: String,
}

impl Tunnel for PortForward {
    fn open(&self, port: u16) -> BoxFuture<'_, Result<Box<dyn Stream>, Error>> {
        Box::pin(async move {
            let mut forward = self.pods.portforward(&self.pod, &[port]).await.map_err(explain)?;
            let stream =
                forward.take_stream(port).ok_or_else(|| Error::Unreachable("no forwarded stream".into()))?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }
}
