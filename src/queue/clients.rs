//! Notes the users' own pods that use a Cluster's client ConfigMap or Secret. Only the allocator's watch sees those.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tidepool_api::{ObjectKey, names};
use tokio::time::Instant;

/// A driver without credentials fails within seconds, and whoever then looks at the status should still find it.
const REMEMBERED_FOR: Duration = Duration::from_mins(30);

/// What a Cluster's round is told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clients {
    /// A pod that mounts the ConfigMap, or lately did.
    pub with_config_map: Option<String>,
    /// A pod that uses the Secret has a node, and has not started.
    pub waits_for_secret: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    MountsConfigMap,
    WaitsForSecret,
}

/// Each with the name of the Cluster, if there is one of that name.
pub fn uses(pod: &Pod) -> Vec<(String, Use)> {
    let is_ours = pod.labels().get(names::MANAGED_BY).is_some_and(|manager| manager == names::MANAGER);
    let Some(spec) = pod.spec.as_ref().filter(|_| !is_ours) else { return Vec::new() };
    let volumes = || spec.volumes.iter().flatten();
    let config_maps = volumes().filter_map(|volume| Some(&volume.config_map.as_ref()?.name));
    let mut named: Vec<_> = config_maps.map(|name| (name, Use::MountsConfigMap)).collect();
    if pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending")) {
        let mounted = volumes().filter_map(|volume| volume.secret.as_ref()?.secret_name.as_ref());
        let sources = spec.containers.iter().flat_map(|container| container.env_from.iter().flatten());
        let in_variables = sources.filter_map(|source| Some(&source.secret_ref.as_ref()?.name));
        named.extend(mounted.chain(in_variables).map(|name| (name, Use::WaitsForSecret)));
    }
    let cluster =
        |name: &String| Some(name.strip_suffix(names::CLIENT_SUFFIX)?.strip_suffix('-')?.to_owned());
    named.into_iter().filter_map(|(name, how)| Some((cluster(name)?, how))).collect()
}

#[derive(Default)]
pub struct ClientPods {
    /// By Cluster, and then by pod.
    present: HashMap<ObjectKey, Vec<(String, Use)>>,
    /// By Cluster, the last pod that mounted its ConfigMap, and when it went.
    gone: HashMap<ObjectKey, (String, Instant)>,
}

impl ClientPods {
    pub fn put(&mut self, namespace: &str, pod: &str, uses: &[(String, Use)]) {
        self.present.retain(|cluster, pods| {
            pods.retain(|(name, _)| (cluster.namespace.as_str(), name.as_str()) != (namespace, pod));
            !pods.is_empty()
        });
        for (cluster, how) in uses {
            self.present.entry(ObjectKey::new(namespace, cluster)).or_default().push((pod.into(), *how));
        }
    }

    pub fn delete(&mut self, namespace: &str, pod: &str, uses: &[(String, Use)]) {
        self.put(namespace, pod, &[]);
        for (cluster, _) in uses.iter().filter(|(_, how)| *how == Use::MountsConfigMap) {
            self.gone.retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
            self.gone.insert(ObjectKey::new(namespace, cluster), (pod.into(), Instant::now()));
        }
    }

    /// Before all pods are listed again.
    pub fn clear(&mut self) {
        self.present.clear();
    }

    pub fn of(&self, cluster: &ObjectKey) -> Clients {
        let present = |wanted| {
            let pods = self.present.get(cluster).into_iter().flatten();
            pods.filter(move |(_, how)| *how == wanted).map(|(pod, _)| pod).min()
        };
        let gone = self.gone.get(cluster).filter(|(_, at)| at.elapsed() < REMEMBERED_FOR).map(|(pod, _)| pod);
        Clients {
            with_config_map: present(Use::MountsConfigMap).or(gone).cloned(),
            waits_for_secret: present(Use::WaitsForSecret).is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::typed;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pod_with_the_config_map_is_remembered_for_a_while_and_one_that_waits_only_while_it_does() {
        let pod = |phase: &str| {
            let volumes = json!([{"name": "a", "configMap": {"name": "etl-client"}}]);
            let containers = json!([{"name": "a", "envFrom": [{"secretRef": {"name": "etl-client"}}]}]);
            uses(&typed(
                json!({"spec": {"volumes": volumes, "containers": containers}, "status": {"phase": phase}}),
            ))
        };
        let (mut pods, etl) = (ClientPods::default(), ObjectKey::new("team", "etl"));
        let named = Clients { with_config_map: Some("own".into()), waits_for_secret: false };
        pods.put("team", "own", &pod("Pending"));
        assert_eq!(pods.of(&etl), Clients { waits_for_secret: true, ..named.clone() });
        assert_eq!(pods.of(&ObjectKey::new("other", "etl")), Clients::default());
        pods.put("team", "own", &pod("Running"));
        assert_eq!(pods.of(&etl), named);
        pods.delete("team", "own", &pod("Running"));
        assert_eq!(pods.of(&etl), named);
        tokio::time::advance(REMEMBERED_FOR).await;
        assert_eq!(pods.of(&etl), Clients::default());
    }
}
