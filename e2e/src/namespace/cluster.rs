//! Looking at a Cluster from outside, as its user would.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, LogParams, Patch};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{Namespace, is_ready, pod_ip};
use crate::sandbox::State;
use crate::wait;

impl Namespace {
    /// A Cluster as JSON.
    pub async fn cluster(&self, name: &str) -> Result<Value> {
        Ok(serde_json::to_value(self.clusters().get(name).await?)?)
    }

    /// Applies a JSON merge patch to a Cluster's `spec`.
    pub async fn edit_cluster(&self, name: &str, spec: Value) -> Result<()> {
        let patch = Patch::Merge(serde_json::json!({ "spec": spec }));
        self.clusters().patch(name, &Default::default(), &patch).await?;
        Ok(())
    }

    /// Waits until a condition of a Cluster is `True`.
    pub async fn cluster_is(&self, name: &str, condition: &str) -> Result<()> {
        wait::until(&format!("cluster {name} to be {condition}"), 180, async || {
            Ok(self.condition(name, condition).await?["status"] == "True")
        })
        .await
    }

    /// A condition of a Cluster, or null.
    pub async fn condition(&self, name: &str, condition: &str) -> Result<Value> {
        Ok(tidepool_testkit::condition(&self.cluster(name).await?["status"], condition))
    }

    /// Waits until a master has made the class-data archive for a `worker` or for a `job`.
    pub async fn class_data(&self, cluster: &str, archive: &str) -> Result<()> {
        let log = wait::value(&format!("the archive for a {archive}"), 900, async || {
            let log = self.api::<Pod>().logs(&format!("{cluster}-master-0"), &Self::spark_log()).await?;
            let is_done = log.contains(&format!("archive for a {archive}")) || log.contains("No class-data");
            Ok(is_done.then_some(log))
        })
        .await?;
        ensure!(log.contains(&format!("Made the class-data archive for a {archive}")), "{log}");
        self.note(&format!("the archive for a {archive} is made"));
        Ok(())
    }

    pub fn spark_log() -> LogParams {
        LogParams { container: Some("spark".into()), ..Default::default() }
    }

    /// The entries of a Secret as text. There are none if it does not exist.
    pub async fn secret(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let data =
            self.api::<Secret>().get_opt(name).await?.and_then(|secret| secret.data).unwrap_or_default();
        data.into_iter().map(|(key, value)| Ok((key, String::from_utf8(value.0)?))).collect()
    }

    /// A page of the master's, asked for with the key that the gateway has.
    pub async fn master_page(&self, cluster: &str, path: &str) -> Result<String> {
        let pod: Pod = self.api().get(&format!("{cluster}-master-0")).await?;
        let address = format!("{}:8080", pod_ip(&pod).context("the master has no IP")?);
        let keys = self.secret(&format!("{cluster}-keys")).await?;
        let key = keys.iter().find(|(name, _)| name.starts_with("pages-")).map_or("", |(_, key)| key);
        crate::http::get_with(&address, path, ("x-tidepool-key", key)).await
    }

    /// The master's own `/json/`.
    pub async fn master_state(&self, cluster: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.master_page(cluster, "/json/").await?)?)
    }

    /// The workers that the master lists as `ALIVE`.
    pub async fn registered_workers(&self, cluster: &str) -> Result<Vec<Value>> {
        let state = self.master_state(cluster).await?;
        let workers = state["workers"].as_array().context("the master lists no workers")?;
        Ok(workers.iter().filter(|worker| worker["state"] == "ALIVE").cloned().collect())
    }

    /// A Cluster's worker pods: those that are ready and registered, and the others.
    pub async fn serving_workers(&self, cluster: &str) -> Result<(Vec<Pod>, Vec<Pod>)> {
        let (pods, registered) = (self.workers(cluster).await?, self.registered_workers(cluster).await?);
        let is_listed = |pod: &Pod| registered.iter().any(|worker| worker["host"].as_str() == pod_ip(pod));
        Ok(pods.into_iter().partition(|pod| is_ready(pod) && is_listed(pod)))
    }

    /// Waits until a Cluster has exactly `count` worker pods, all registered, and returns them.
    pub async fn settled_workers(&self, cluster: &str, count: usize) -> Result<Vec<Pod>> {
        wait::value(&format!("{cluster} to have {count} workers"), 120, async || {
            let (serving, others) = self.serving_workers(cluster).await?;
            Ok((serving.len() == count && others.is_empty()).then_some(serving))
        })
        .await
    }

    /// Deletes the master's pod, and waits for the next. Fails if there are ever two.
    pub async fn replace_master(&self, cluster: &str) -> Result<()> {
        let deleted = self.api::<Pod>().delete(&format!("{cluster}-master-0"), &Default::default()).await?;
        let old = deleted.left().and_then(|pod| pod.uid());
        let selector = format!("tidepool.dev/cluster={cluster},tidepool.dev/role=master");
        let masters = wait::value("a new master", 180, async || {
            let masters = self.pods(&selector).await?;
            let replaced = masters.iter().any(|pod| pod.uid() != old && is_ready(pod));
            Ok((replaced || masters.len() > 1).then_some(masters.len()))
        })
        .await?;
        ensure!(masters == 1, "there were {masters} masters at once");
        Ok(())
    }

    /// Where [`Self::provide_volume`] keeps its files.
    pub fn volume(&self) -> Result<std::path::PathBuf> {
        Ok(State::current()?.dir().join("volumes").join(&self.name))
    }

    /// Makes a volume that one claim can bind, since the sandbox has no provisioner. Every node has it.
    pub async fn provide_volume(&self) -> Result<()> {
        let path = self.volume()?;
        fs::create_dir_all(&path)?;
        // The kubelet does not apply `fsGroup` to a host path.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o777))?;
        let spec = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": path}});
        let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": self.name}, "spec": spec});
        self.apply(volume).await.map(drop)
    }

    /// Makes that volume, and a claim of it with this name.
    pub async fn provide_claim(&self, name: &str) -> Result<()> {
        self.provide_volume().await?;
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
            "storageClassName": "", "volumeName": self.name,
        });
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec});
        self.apply(claim).await.map(drop)
    }

    fn clusters(&self) -> Api<DynamicObject> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("tidepool.dev", "v1alpha1", "Cluster"));
        Api::namespaced_with(self.client.clone(), &self.name, &kind)
    }
}
