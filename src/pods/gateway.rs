//! The gateway's pod, which is the only one with no Spark in it.

use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec, Volume, VolumeMount};
use kube::api::ObjectMeta;
use tidepool_api::cluster::{Catalog, Login, Place, ValidGateway};
use tidepool_api::field::Invalid;
use tidepool_api::names::{
    self, ARCHIVE_SUFFIX, CLIENT_SUFFIX, CONNECT_SERVER_SUFFIX, HISTORY_PORT, HISTORY_SUFFIX,
    METASTORE_GATEWAY_PORT, WAKE_PORT,
};
use tidepool_api::valid::{KeySet, ValidCluster};
use tidepool_client::pods::Role;
use tidepool_wire::key::Purpose;
use tidepool_wire::ports::{ARCHIVE_PORT, CONNECT_PORT, GATEWAY_PORT, GATEWAY_UI_PORT, MASTER_UI_PORT};

use super::builder::{merged, mount, port, restricted};
use super::keys::{OPERATOR_DIGEST_KEY, key_volume};
use super::{
    Adaptation, OperatorConfig, claimed, config_map_volume, optional, secret_volume, strings, variable,
};

pub const TOKEN_DIR: &str = "/etc/tidepool-token";
const TLS_DIR: &str = "/etc/tidepool-tls";
const KEYS_DIR: &str = "/etc/tidepool-keys";
const KEYS: &[Purpose] = &[Purpose::Pages, Purpose::Token, Purpose::Agent, Purpose::Guest, Purpose::History];
const OPERATOR_DIR: &str = "/etc/tidepool-operator";
const ARCHIVE_DIR: &str = "/var/lib/tidepool";
const CREDENTIALS_DIR: &str = "/etc/tidepool-archive";
/// A query's stream ends within two minutes, and its client then asks the next gateway for the rest.
const GRACE_SECONDS: i64 = 150;

/// The archive's host and port, and the start of its paths.
pub fn archive_address(cluster: &ValidCluster) -> String {
    format!("{}:{ARCHIVE_PORT}/{}", cluster.service_host(ARCHIVE_SUFFIX), cluster.uid)
}

pub fn token_volume(cluster: &ValidCluster) -> Option<Volume> {
    let token = cluster.connect.as_ref()?.token.as_ref()?;
    Some(optional(secret_volume("tidepool-token", &token.name, &[(&token.key, "token")])))
}

/// A gateway reads its keys and its kind of login only at its start.
pub fn revision(cluster: &ValidCluster, gateway: &ValidGateway, keys: Option<&KeySet>) -> String {
    let login = if cluster.login == Login::None { "-login" } else { "" };
    keys.map_or_else(|| gateway.revision.clone(), |keys| format!("{}+{}{login}", gateway.revision, keys.id()))
}

/// The ID of the keys that a gateway of this [`revision`] has.
pub fn keys_id(revision: &str) -> Option<&str> {
    revision.split(['+', '-']).nth(1)
}

pub fn template(
    cluster: &ValidCluster,
    config: &OperatorConfig,
    adaptation: Adaptation,
    gateway: &ValidGateway,
    keys: Option<&KeySet>,
) -> Result<PodTemplateSpec, Invalid> {
    let problem = "the operator does not know its image: start it with --agent-image, as the chart does";
    let mut container = config
        .container(names::GATEWAY, &["/usr/local/bin/tidepool-gateway"])
        .ok_or_else(|| Invalid::new("spec.gateway", problem))?;
    // Otherwise glibc keeps the buffers of the largest burst for ever, in an arena for each thread.
    container.env =
        Some(vec![variable("MALLOC_MMAP_THRESHOLD_", "131072"), variable("MALLOC_ARENA_MAX", "1")]);
    let (mut arguments, mut ports, mut volumes) =
        (Vec::new(), vec![port("operator", GATEWAY_PORT)], Vec::new());
    if cluster.ui {
        arguments.push(format!("--master={}:{MASTER_UI_PORT}", cluster.master_host()));
        ports.push(port("ui", GATEWAY_UI_PORT));
    }
    if cluster.connect.is_some() {
        arguments.push(format!("--server={}:{CONNECT_PORT}", cluster.service_host(CONNECT_SERVER_SUFFIX)));
        ports.push(port("connect", CONNECT_PORT));
    }
    let mut purposes = KEYS.to_vec();
    match cluster.warehouse.as_ref().map(|warehouse| &warehouse.catalog) {
        Some(Catalog::Own(_)) => {
            arguments.push(format!("--metastore-port={METASTORE_GATEWAY_PORT}"));
            ports.push(port("metastore", METASTORE_GATEWAY_PORT));
            purposes.push(Purpose::Metastore);
        }
        Some(Catalog::External(servers)) => {
            arguments.extend(servers.iter().map(|server| format!("--external-metastore={server}")));
        }
        None => {}
    }
    if cluster.master.sleep_after.is_some() {
        arguments.push(format!("--wake-port={WAKE_PORT}"));
        ports.push(port("wake", WAKE_PORT));
        purposes.push(Purpose::Wake);
    }
    let mut credentials = None;
    if let Some(history) = &cluster.history {
        if !config.agent {
            return Err(Invalid::new(
                "spec.history",
                "is shipped by the agent: set the chart's agent.enabled to true",
            ));
        }
        arguments.extend([
            format!("--history-server={}:{HISTORY_PORT}", cluster.service_host(HISTORY_SUFFIX)),
            format!("--archive-key={}", cluster.uid),
            format!("--archive-seconds={}", history.retention.as_secs()),
            format!("--archive-application-bytes={}", u64::from(history.most_mib) << 20),
        ]);
        if let Some(retention) = history.usage_retention {
            arguments.push(format!("--archive-usage-seconds={}", retention.as_secs()));
        }
        ports.push(port("archive", ARCHIVE_PORT));
        match &history.place {
            Place::Volume { mib, .. } => {
                arguments.extend([
                    format!("--archive={ARCHIVE_DIR}"),
                    format!("--archive-bytes={}", u64::from(*mib) << 20),
                ]);
                volumes.push(claimed("archive", names::archive(&cluster.name)));
                container.volume_mounts = Some(vec![mount("archive", ARCHIVE_DIR)]);
            }
            Place::Bucket { url, secret } => {
                arguments.push(format!("--archive={url}"));
                credentials =
                    secret.as_ref().map(|name| optional(secret_volume("tidepool-archive", name, &[])));
            }
        }
    }
    let tls = cluster.connect.as_ref().and_then(|connect| connect.tls.as_ref());
    let tls = tls.map(|name| {
        optional(secret_volume("tidepool-tls", name, &[("tls.crt", "tls.crt"), ("tls.key", "tls.key")]))
    });
    let client_config = names::child(&cluster.name, CLIENT_SUFFIX);
    let digest = keys
        .map(|_| config_map_volume("tidepool-operator", client_config, &[(OPERATOR_DIGEST_KEY, "digest")]));
    if keys.is_some() && cluster.login == Login::None {
        arguments.push("--no-login".into());
    }
    for (volume, path, argument) in [
        (keys.map(|keys| key_volume(cluster, keys, &purposes)), KEYS_DIR, format!("--keys={KEYS_DIR}")),
        (digest, OPERATOR_DIR, format!("--operator-digest={OPERATOR_DIR}/digest")),
        (token_volume(cluster), TOKEN_DIR, format!("--token={TOKEN_DIR}/token")),
        (tls, TLS_DIR, format!("--tls={TLS_DIR}")),
        (credentials, CREDENTIALS_DIR, format!("--archive-credentials={CREDENTIALS_DIR}")),
    ] {
        let Some(volume) = volume else { continue };
        container
            .volume_mounts
            .get_or_insert_default()
            .push(VolumeMount { read_only: Some(true), ..mount(&volume.name, path) });
        arguments.push(argument);
        volumes.push(volume);
    }
    (container.args, container.ports) = (Some(arguments), Some(ports));
    let metadata = ObjectMeta {
        labels: Some(strings([
            (names::MANAGED_BY, names::MANAGER),
            (names::CLUSTER, &cluster.name),
            (names::ROLE, Role::Gateway.into()),
        ])),
        annotations: Some(strings([(names::REVISION, &revision(cluster, gateway, keys))])),
        ..Default::default()
    };
    let mut spec = PodSpec {
        containers: vec![container],
        volumes: Some(volumes),
        share_process_namespace: None,
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        ..restricted(adaptation)
    };
    // Otherwise each start would wait for the kubelet to go through every file of the archive.
    spec.security_context.get_or_insert_default().fs_group_change_policy = Some("OnRootMismatch".into());
    let off_limits = config.off_limits(&cluster.namespace);
    merged(metadata, &spec, adaptation, &off_limits, &gateway.template, "spec.gateway.podTemplate")
}
