//! A world for the real operator and a real API server, in which nodes, kubelets and Spark are simulated.
//!
//! ```text
//! operator ─▶ proxy ─▶ API server ◀─▶ kubelet ─starts─▶ masters and workers (testkit's model, over HTTP)
//!     └──────────────────────────────────────────────────▲
//! ```
//!
//! It is for scale, and for faults that real parts cannot be steered into. Each [`World`] has a namespace
//! and nodes of its own, so many can share one `--no-node` sandbox. Its methods panic on failure, and a
//! world that is dropped in a panic prints what it and its operators last did.

mod applications;
mod daemon;
mod inspect;
mod kubelet;
mod nodes;
mod operator;
mod proxy;
mod real_size;
mod state;

use std::sync::Arc;

pub use daemon::Fault;
pub use inspect::{label, pod_ip};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Client};
pub use kubelet::{Fate, SELF_SCHEDULED};
pub use operator::Operator;
pub use proxy::{Proxy, Request};
use serde_json::{Value, json};
use state::State;
pub use tidepool_testkit::{condition, merged, model};
use tokio::sync::OnceCell;

pub struct World {
    pub client: Client,
    pub namespace: String,
    state: Arc<State>,
}

impl World {
    /// A world with one node that has room for everything.
    pub async fn start(name: &str) -> Self {
        let world = Self::without_nodes(name).await;
        world.add_node("big", json!({"cpu": "1000", "memory": "4000Gi", "pods": "500"})).await;
        world
    }

    pub async fn without_nodes(name: &str) -> Self {
        static CRDS: OnceCell<()> = OnceCell::const_new();
        let client = crate::client().await.expect("a sandbox, which `make e2e-scenarios` starts");
        CRDS.get_or_init(async || crate::install_crds().await.expect("the CRDs install")).await;
        let namespace = format!("{name}-{:04x}", fastrand::u16(..));
        let object = serde_json::from_value(json!({"metadata": {"name": namespace}})).expect("a Namespace");
        let namespaces = Api::<Namespace>::all(client.clone());
        namespaces.create(&PostParams::default(), &object).await.expect("a new namespace");
        let world = Self { client, namespace, state: Arc::default() };
        world.state.spawn(kubelet::run(world.api(), world.state.clone()));
        world.state.spawn(inspect::follow_clusters(world.cluster_api(), world.state.clone()));
        world
    }

    /// A Cluster on this world's nodes, with one group `default` of up to 10 workers of 2 cores, and a
    /// short window. `spec` is merged over that; each group that it lists is merged over the default one.
    pub fn manifest(&self, name: &str, mut spec: Value) -> Value {
        let template = json!({"spec": {"nodeSelector": {nodes::WORLD_LABEL: self.namespace}}});
        let group =
            json!({"name": "default", "max": 10, "cores": 2, "memory": "2Gi", "podTemplate": template});
        let groups = spec["workerGroups"].as_array().cloned().unwrap_or_else(|| vec![json!({})]);
        spec["workerGroups"] = groups.into_iter().map(|own| merged(group.clone(), own)).collect();
        let base = json!({
            "image": "spark:4",
            "master": {"podTemplate": template},
            "autoscaler": {"period": "500ms", "window": "2s"},
        });
        tidepool_testkit::cluster(&self.namespace, name, merged(base, spec))
    }

    /// Creates the Cluster that [`World::manifest`] describes, or replaces its whole spec.
    pub async fn apply(&self, name: &str, spec: Value) {
        self.try_apply(name, spec).await.expect("the API server accepts the Cluster");
    }

    pub async fn try_apply(&self, name: &str, spec: Value) -> kube::Result<DynamicObject> {
        let params = PatchParams::apply("user").force().validation_strict();
        self.cluster_api().patch(name, &params, &Patch::Apply(self.manifest(name, spec))).await
    }

    /// Asks for a Cluster's deletion, without waiting for it.
    pub async fn delete(&self, name: &str) {
        self.cluster_api().delete(name, &DeleteParams::background()).await.expect("the Cluster exists");
    }

    /// Applies any other object, in the world's namespace if it has one.
    pub async fn kubectl_apply(&self, object: Value) {
        let arguments = ["--namespace", &self.namespace, "apply", "-f", "-"];
        crate::command::kubectl_with_input(&arguments, &object.to_string())
            .await
            .expect("the object is valid");
    }

    pub async fn delete_pod(&self, name: &str) {
        self.api::<Pod>().delete(name, &DeleteParams::default()).await.expect("the pod exists");
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Creates an Application on this world's nodes. `spec` is merged over the least that one needs.
    pub async fn submit(&self, name: &str, spec: Value) {
        let template = json!({"spec": {"nodeSelector": {nodes::WORLD_LABEL: self.namespace}}});
        let base = json!({"main": "job.py", "sparkConf": {"spark.executor.cores": "1"}, "driver": {"podTemplate": template}});
        let object = tidepool_testkit::typed(crate::example::application(name, merged(base, spec)));
        self.api_of("Application")
            .create(&PostParams::default(), &object)
            .await
            .expect("a valid Application");
    }

    pub fn cluster_api(&self) -> Api<DynamicObject> {
        self.api_of("Cluster")
    }

    pub fn api_of(&self, kind: &str) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("tidepool.dev", "v1alpha1", kind);
        Api::namespaced_with(self.client.clone(), &self.namespace, &ApiResource::from_gvk(&kind))
    }

    /// Reads or steers the Spark of one Cluster.
    pub fn spark<T>(&self, cluster: &str, act: impl FnOnce(&mut model::Spark) -> T) -> T {
        self.state.site(cluster).with(|site| act(&mut site.spark))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.describe());
        } else {
            let _ = std::fs::remove_dir_all(self.scratch_directory());
        }
        self.state.stop();
    }
}
