//! Finds the archives whose Clusters have been deleted. Nothing serves them, so their usage is a gap.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use kube::api::{ListParams, ObjectMeta};
use kube::{Client, ResourceExt};
use tidepool_api::cluster::Cluster;
use tidepool_api::names;
use tidepool_client::refusal;
use tidepool_wire::usage::{Gap, Query};

use crate::scope::NamespaceArgs;

const DELETED: &str = "it has been deleted, and its archive can be read again only once a Cluster of that name has \
                       spec.history";

pub async fn gaps(
    namespaces: &NamespaceArgs,
    client: &Client,
    clusters: &[Cluster],
    query: &Query,
) -> Vec<Gap> {
    let params = ListParams::default().labels(&format!("{}={}", names::MANAGED_BY, names::MANAGER));
    let claims = namespaces.api::<PersistentVolumeClaim>(client);
    let markers = namespaces.api::<ConfigMap>(client);
    let (claims, markers) = tokio::join!(claims.list_metadata(&params), markers.list_metadata(&params));
    let mut objects = Vec::new();
    let mut failure = None;
    match claims {
        Ok(claims) => objects.extend(claims.into_iter().map(|claim| claim.metadata)),
        Err(error) => failure = Some(error),
    }
    match markers {
        Ok(markers) => objects.extend(markers.into_iter().map(|marker| marker.metadata)),
        Err(error) => failure = Some(error),
    }

    let mut gaps = Vec::new();
    for Orphan { namespace, cluster } in orphans(&objects, clusters, query) {
        let cluster = if namespaces.all_namespaces { format!("{namespace}/{cluster}") } else { cluster };
        gaps.push(Gap::unknown(cluster, DELETED.into()));
    }
    if let Some(error) = failure {
        let why = format!("cannot tell whether there are any: {}", refusal::plain(&error.into()));
        gaps.push(Gap::unknown("deleted Clusters".into(), why));
    }
    gaps
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Orphan {
    namespace: String,
    cluster: String,
}

/// Those of `objects` that stand for an archive which has no Cluster, and which began before the range ends.
fn orphans(objects: &[ObjectMeta], clusters: &[Cluster], query: &Query) -> BTreeSet<Orphan> {
    let orphan = |object: &ObjectMeta| {
        let cluster = object.labels.as_ref()?.get(names::CLUSTER)?;
        let is_archive = object.name == Some(names::archive(cluster));
        let is_served =
            clusters.iter().any(|live| live.name_any() == *cluster && live.namespace() == object.namespace);
        let is_later =
            object.creation_timestamp.as_ref().is_some_and(|time| time.0.as_second() >= query.until);
        let namespace = object.namespace.clone()?;
        (is_archive && !is_served && !is_later).then(|| Orphan { namespace, cluster: cluster.clone() })
    };
    objects.iter().filter_map(orphan).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::typed;

    use super::*;

    #[test]
    fn only_an_archive_without_its_cluster_is_a_gap() {
        let object = |namespace: &str, cluster: &str, suffix: &str, year: u32| {
            typed(json!({
                "namespace": namespace, "name": format!("{cluster}-{suffix}"), "labels": {names::CLUSTER: cluster},
                "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
            }))
        };
        let objects = [
            object("a", "etl", "archive", 2020),
            object("b", "etl", "archive", 2020),
            object("a", "other", "recovery", 2020),
            object("a", "later", "archive", 2030),
        ];
        let spec = json!({"image": "spark", "workerGroups": []});
        let clusters = [typed(json!({"metadata": {"namespace": "a", "name": "etl"}, "spec": spec}))];
        let found = orphans(&objects, &clusters, &Query { until: 1_800_000_000, ..Query::default() });
        assert_eq!(found, [Orphan { namespace: "b".into(), cluster: "etl".into() }].into());
    }
}
