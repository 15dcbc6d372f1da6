//! The gateway's StatefulSet, a Service for each door, and the one by which it finds the Connect server.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PodTemplateSpec, Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidepool_api::field::Invalid;
use tidepool_client::pods::Role;
use tidepool_wire::ports::{CONNECT_PORT, GATEWAY_UI_PORT};

use crate::cluster::children::{Built, Child, service_port, single_pod};
use crate::cluster::desired::BuildContext;
use crate::pods::{self};

pub fn template(context: &BuildContext) -> Result<Option<PodTemplateSpec>, Invalid> {
    let BuildContext { cluster, config, adaptation, .. } = *context;
    cluster
        .gateway
        .as_ref()
        .map(|valid| pods::gateway::template(cluster, config, adaptation, valid, context.keys()))
        .transpose()
}

pub fn stateful_set(context: &BuildContext, child: Child) -> Built {
    let Some(template) = template(context)? else { return Ok(None) };
    child.manifest(
        context,
        StatefulSet { spec: Some(single_pod(context, child, Role::Gateway, template)), ..Default::default() },
    )
}

pub fn ui(context: &BuildContext, child: Child) -> Built {
    let port = ServicePort {
        target_port: Some(IntOrString::Int(GATEWAY_UI_PORT.into())),
        ..service_port("http", 80)
    };
    if context.cluster.ui { service(context, child, Role::Gateway, port) } else { Ok(None) }
}

pub fn connect(context: &BuildContext, child: Child) -> Built {
    let role = if child == super::SERVER_SERVICE { Role::Connect } else { Role::Gateway };
    let port = service_port("grpc", CONNECT_PORT);
    if context.cluster.connect.is_some() { service(context, child, role, port) } else { Ok(None) }
}

pub fn service(context: &BuildContext, child: Child, role: Role, port: ServicePort) -> Built {
    let spec = ServiceSpec {
        selector: Some(context.selector(role)),
        // The gateway dials until the server answers, which is sooner than any probe would say.
        publish_not_ready_addresses: Some(role != Role::Gateway),
        ports: Some(vec![port]),
        ..Default::default()
    };
    child.manifest(context, Service { spec: Some(spec), ..Default::default() })
}
