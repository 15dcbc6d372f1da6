//! The server is a bare pod, and all but an Application's driver.

use k8s_openapi::api::core::v1::{Pod, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_client::pods::Role;
use tidepool_wire::key::Purpose;
use tidepool_wire::ports::CONNECT_PORT;

use crate::cluster::desired::BuildContext;
use crate::cluster::drivers;
use crate::pods::gateway::{TOKEN_DIR, token_volume};
use crate::pods::keys::key_volume;

/// Time to fetch `spark.jars.packages`.
const START_SECONDS: i32 = 600;

pub fn pod(context: &BuildContext) -> Result<Option<Pod>, Invalid> {
    let Some(connect) = &context.cluster.connect else { return Ok(None) };
    let server = &connect.server;
    let mut pod = drivers::begin(context, server, Role::Connect, server.name.clone(), &connect.revision);
    pod.metadata.owner_references = Some(vec![context.owner()]);
    pod.annotate(names::ATTEMPT, "1");
    pod.spark.startup_probe = Some(Probe {
        tcp_socket: Some(TCPSocketAction { port: IntOrString::Int(CONNECT_PORT.into()), host: None }),
        period_seconds: Some(1),
        failure_threshold: Some(START_SECONDS),
        ..Default::default()
    });
    // For where NetworkPolicies are not enforced. The gateway presents the same digest.
    let generated = context.keys().map(|keys| key_volume(context.cluster, keys, &[Purpose::Token]));
    if let Some(volume) = token_volume(context.cluster).or(generated) {
        pod.mount_read_only(TOKEN_DIR, volume);
        if let Some(driver) = &mut pod.plan.driver {
            driver.token_file = Some(format!("{TOKEN_DIR}/token"));
        }
    }
    pod.into_pod(&server.template, "spec.connect.podTemplate").map(Some)
}
