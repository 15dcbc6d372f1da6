//! The server is a bare pod, and all but an Application's driver.

use k8s_openapi::api::core::v1::Pod;
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_client::pods::Role;
use tidepool_wire::key::Purpose;
use tidepool_wire::ports::CONNECT_PORT;

use crate::cluster::desired::BuildContext;
use crate::cluster::{drivers, packages};
use crate::pods::gateway::{TOKEN_DIR, token_volume};
use crate::pods::keys::key_volume;

/// Time to fetch `spark.jars.packages`.
const START_SECONDS: i32 = 600;

pub fn pod(context: &BuildContext) -> Result<Option<Pod>, Invalid> {
    let Some(connect) = &context.cluster.connect else { return Ok(None) };
    let server = &connect.server;
    packages::check(context, server)?;
    let mut pod = drivers::begin(context, server, Role::Connect, server.name.clone(), &connect.revision);
    pod.metadata.owner_references = Some(vec![context.owner()]);
    pod.annotate(names::ATTEMPT, "1");
    pod.await_port(CONNECT_PORT, START_SECONDS);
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
