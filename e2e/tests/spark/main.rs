//! Real Spark on the real kubelet, with the operator installed by Helm under its own RBAC.

mod batch;
mod class_data;
mod connections;
mod examples;
mod governed;
mod late;
mod session;
mod sidecar;
mod spot;
mod submit;

use std::collections::BTreeSet;

use anyhow::Result;
use kube::ResourceExt;
use tidepool_e2e::Namespace;

/// The name, UID and restart count of each of a Cluster's pods that is not terminating.
async fn incarnations(namespace: &Namespace, selector: &str) -> Result<BTreeSet<(String, String, i32)>> {
    let pods = namespace.pods(selector).await?;
    let living = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    Ok(living
        .map(|pod| {
            let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
            (pod.name_any(), pod.uid().unwrap_or_default(), containers.map(|each| each.restart_count).sum())
        })
        .collect())
}
