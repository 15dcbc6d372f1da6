//! Storage classes for tests. The sandbox has no provisioner, so each class has a few volumes made ahead.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;
use serde_json::json;

use crate::Namespace;
use crate::sandbox::State;

const VOLUMES: usize = 4;

impl Namespace {
    /// Makes a default StorageClass with four volumes of 100Gi, which every node has. Call it before applying a Cluster.
    ///
    /// A default class holds for all namespaces, so this is for tests that run one at a time, and the class is deleted
    /// with the namespace. Simulated worlds run side by side, and use [`crate::simulated::Proxy::default_storage_class`].
    pub async fn provide_default_storage(&self) -> Result<()> {
        self.apply(json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": self.name, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        }))
        .await?;
        for number in 0..VOLUMES {
            let name = format!("{}-{number}", self.name);
            let path = State::current()?.dir().join("volumes").join(&name);
            fs::create_dir_all(&path)?;
            // The kubelet does not apply `fsGroup` to a host path.
            fs::set_permissions(&path, fs::Permissions::from_mode(0o777))?;
            let spec = json!({
                "storageClassName": self.name,
                "capacity": {"storage": "100Gi"},
                "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
                "hostPath": {"path": path},
            });
            self.apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
                .await?;
        }
        Ok(())
    }

    /// Where the files of a claim of that class are.
    pub async fn folder_of_claim(&self, claim: &str) -> Result<PathBuf> {
        let volume = self.kubectl(&["get", "pvc", claim, "--output=jsonpath={.spec.volumeName}"]).await?;
        ensure!(!volume.is_empty(), "the claim {claim} has no volume");
        Ok(State::current()?.dir().join("volumes").join(volume))
    }

    pub(crate) async fn withdraw_default_storage(&self) -> Result<()> {
        let classes = Api::<StorageClass>::all(self.client.clone());
        if classes.get_opt(&self.name).await?.is_some() {
            classes.delete(&self.name, &Default::default()).await?;
        }
        Ok(())
    }
}
