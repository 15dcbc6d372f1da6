//! The warehouse's two claims, and the ways to its metastore.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use tidepool_api::cluster::{Database, Tables};
use tidepool_api::names::{METASTORE_GATEWAY_PORT, METASTORE_SUFFIX, WAREHOUSE_SUFFIX};
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::Role;

use crate::cluster::children::{self, Built, Child, service_port};
use crate::cluster::desired::BuildContext;
use crate::cluster::{access, gateway};
use crate::runtime::child::Kind;
use crate::runtime::kubernetes::Kubernetes;

pub const TABLES_CLAIM: Child =
    Child { kind: Kind::PersistentVolumeClaim, suffix: WAREHOUSE_SUFFIX, build: tables_claim };
pub const DATABASE_CLAIM: Child =
    Child { kind: Kind::PersistentVolumeClaim, suffix: METASTORE_SUFFIX, build: database_claim };
pub const SERVICE: Child = Child { kind: Kind::Service, suffix: METASTORE_SUFFIX, build: service };
pub const POLICY: Child =
    Child { kind: Kind::NetworkPolicy, suffix: METASTORE_SUFFIX, build: access::network::metastore };
const SHARED: &str = "ReadWriteMany";

fn tables(cluster: &ValidCluster) -> Option<&Tables> {
    Some(&cluster.warehouse.as_ref()?.tables)
}

fn tables_claim(context: &BuildContext, child: Child) -> Built {
    let Some(Tables::OwnClaim(storage)) = tables(context.cluster) else { return Ok(None) };
    let mut claim = children::claim(storage);
    claim.spec.get_or_insert_default().access_modes = Some(vec![SHARED.into()]);
    child.kept(context, claim)
}

fn database_claim(context: &BuildContext, child: Child) -> Built {
    match context.cluster.own_metastore().map(|metastore| &metastore.database) {
        Some(Database::Embedded { storage, .. }) => child.kept(context, children::claim(storage)),
        _ => Ok(None),
    }
}

fn service(context: &BuildContext, child: Child) -> Built {
    if context.cluster.own_metastore().is_none() {
        return Ok(None);
    }
    gateway::service(context, child, Role::Gateway, service_port("http", METASTORE_GATEWAY_PORT))
}

/// Whether the tables are on a claim of the user's that only one node can mount. The cache has only our own claims.
pub async fn has_unshared_claim(kubernetes: &Kubernetes, cluster: &ValidCluster) -> bool {
    let Some(Tables::UsersClaim(name)) = tables(cluster) else { return false };
    let claims = kubernetes.typed::<PersistentVolumeClaim>(&cluster.namespace);
    let modes = kubernetes.call(claims.get(name)).await.ok().and_then(|claim| claim.spec?.access_modes);
    modes.is_some_and(|modes| !modes.iter().any(|mode| mode == SHARED))
}
