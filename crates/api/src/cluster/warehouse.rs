//! `spec.warehouse`, as users write it and as it is parsed.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidepool_common::secrets;

use super::{NameRef, SecretRef, Storage};
use crate::field::{Invalid, duration, is_object_name, mebibytes, secret};
use crate::spark_conf::SparkConf;
use crate::template::Template;
use crate::{names, scalars};

/// The catalog stores each table's path, so this never changes.
const MOUNT_PATH: &str = "/warehouse";
/// The guard sets this system property in a driver, to a port of its own that leads to the metastore.
const THROUGH_THE_GUARD: &str = "thrift://${tidepool.metastore}";
/// The operator has to see a metastore ready before that ends.
const LEAST_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Warehouse {
    /// A ReadWriteMany volume for the tables, whose claim `<name>-warehouse` outlives the Cluster. It has 100Gi of
    /// the default class if none of this, `claimName`, `url` and `metastore.uri` is set.
    pub storage: Option<Storage>,
    /// A ReadWriteMany claim of your own, in its place.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: Option<String>,
    /// An object store in its place, such as `s3a://BUCKET/PREFIX`. The jobs need its jars and its credentials.
    #[schemars(length(min = 1, max = 512))]
    pub url: Option<String>,
    /// The catalog, which knows the tables by name. By default it is Hive's metastore on an embedded database.
    pub metastore: Option<Metastore>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metastore {
    /// A metastore that runs elsewhere, as `thrift://HOST:PORT`, or several with commas. The Cluster then runs none.
    #[schemars(length(min = 1, max = 1024))]
    pub uri: Option<String>,
    /// A Secret for PostgreSQL, with `host`, `dbname`, `username` and `password`, and optionally `port` and `sslmode`.
    pub database_secret_ref: Option<NameRef>,
    /// The embedded database's volume, whose claim `<name>-metastore` outlives the Cluster. By default it has 1Gi of
    /// the tables' class.
    pub storage: Option<Storage>,
    /// How long it runs on after its last client has gone. The default is 5m, and the least is 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scalars::duration")]
    pub idle_timeout: Option<String>,
    /// A PodTemplateSpec, merged over ours and the Cluster's. Our container is `spark`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
}

#[derive(Clone, Debug)]
pub struct ValidWarehouse {
    pub tables: Tables,
    pub catalog: Catalog,
}

#[derive(Clone, Debug)]
pub enum Tables {
    OwnClaim(Storage),
    UsersClaim(String),
    Url(String),
    /// Wherever a metastore that runs elsewhere says.
    Elsewhere,
}

#[derive(Clone, Debug)]
pub enum Catalog {
    Own(OwnMetastore),
    /// The `HOST:PORT` of each of its servers.
    External(Vec<String>),
}

#[derive(Clone, Debug, Serialize)]
pub struct OwnMetastore {
    pub database: Database,
    pub idle_timeout: Duration,
    pub template: Template,
}

#[derive(Clone, Debug, Serialize)]
pub enum Database {
    Embedded {
        /// A larger claim needs no new pod.
        #[serde(skip)]
        storage: Storage,
        /// The spec says nothing of it. A claim that exists is then left as it is, whatever becomes of the tables' class.
        #[serde(skip)]
        is_implied: bool,
    },
    PostgreSql {
        secret: String,
    },
}

fn refuse<T>(field: &str, problem: &str) -> Result<T, Invalid> {
    Err(Invalid::new(format!("spec.warehouse.{field}"), problem))
}

impl ValidWarehouse {
    pub(crate) fn new(written: &Warehouse) -> Result<Self, Invalid> {
        let catalog = catalog(&written.metastore.clone().unwrap_or_default(), written.storage.as_ref())?;
        let one_place = "the tables are in one place: keep only one of storage, claimName and url";
        let tables = match (&written.storage, &written.claim_name, &written.url) {
            (None, None, None) if matches!(catalog, Catalog::External(_)) => Tables::Elsewhere,
            (storage, None, None) => {
                let storage =
                    storage.clone().unwrap_or(Storage { size: "100Gi".into(), storage_class_name: None });
                mebibytes("spec.warehouse.storage.size", &storage.size, 2)?;
                Tables::OwnClaim(storage)
            }
            (None, Some(name), None) if is_object_name(name) => Tables::UsersClaim(name.clone()),
            (None, Some(_), None) => {
                return refuse(
                    "claimName",
                    "cannot name a claim: use lower-case letters, digits, '-' and '.'",
                );
            }
            (None, None, Some(url)) => Tables::Url(checked_url(url.trim())?),
            (_, _, Some(_)) => return refuse("url", one_place),
            (_, _, None) => return refuse("claimName", one_place),
        };
        Ok(Self { tables, catalog })
    }

    pub fn own_metastore(&self) -> Option<&OwnMetastore> {
        if let Catalog::Own(metastore) = &self.catalog { Some(metastore) } else { None }
    }

    /// Where a table goes that names no place of its own.
    pub fn location(&self) -> Option<String> {
        match &self.tables {
            Tables::OwnClaim(_) | Tables::UsersClaim(_) => Some(format!("file:{MOUNT_PATH}")),
            Tables::Url(url) => Some(url.clone()),
            Tables::Elsewhere => None,
        }
    }

    /// What every pod that runs a job's code gets, beneath the user's templates.
    pub(crate) fn template(&self, cluster: &str) -> Result<Template, Invalid> {
        let claim = match &self.tables {
            Tables::OwnClaim(_) => names::child(cluster, names::WAREHOUSE_SUFFIX),
            Tables::UsersClaim(name) => name.clone(),
            Tables::Url(_) | Tables::Elsewhere => return Ok(Template::default()),
        };
        let spec = json!({
            // Otherwise each start would wait for the kubelet to go through every file of every table.
            "securityContext": {"fsGroupChangePolicy": "OnRootMismatch"},
            "volumes": [{"name": "tidepool-warehouse", "persistentVolumeClaim": {"claimName": claim}}],
            "containers": [{"name": names::CONTAINER, "volumeMounts": [{"name": "tidepool-warehouse", "mountPath": MOUNT_PATH}]}],
        });
        Template::check("spec.warehouse", &json!({"spec": spec}))
    }

    /// What every driver gets, beneath the user's settings.
    pub(crate) fn settings(&self, namespace: &str, cluster: &str) -> SparkConf {
        let mut settings = SparkConf::from([("spark.sql.catalogImplementation".into(), "hive".into())]);
        settings.extend(self.location().map(|location| ("spark.sql.warehouse.dir".into(), location)));
        let uris = match &self.catalog {
            Catalog::External(servers) => {
                Vec::from_iter(servers.iter().map(|server| format!("thrift://{server}"))).join(",")
            }
            Catalog::Own(_) => {
                let host = names::service_host(namespace, cluster, names::METASTORE_SUFFIX);
                let url = format!("http://{host}:{}/", names::METASTORE_GATEWAY_PORT);
                settings.insert("spark.tidepool.metastore.gateway".into(), url);
                THROUGH_THE_GUARD.into()
            }
        };
        settings.insert("spark.hadoop.hive.metastore.uris".into(), uris);
        settings
    }

    /// Its part of the gateway's revision.
    pub(crate) fn gateway_settings(&self) -> Value {
        match &self.catalog {
            Catalog::Own(_) => json!({"metastore": true}),
            Catalog::External(servers) => json!({"metastore": servers}),
        }
    }
}

fn catalog(written: &Metastore, tables: Option<&Storage>) -> Result<Catalog, Invalid> {
    if let Some(uris) = &written.uri {
        if *written != (Metastore { uri: written.uri.clone(), ..Metastore::default() }) {
            return refuse(
                "metastore.uri",
                "names a metastore that runs elsewhere, so the other fields would have no effect: remove them",
            );
        }
        return uris
            .split(',')
            .map(|uri| server(uri.trim()))
            .collect::<Result<_, _>>()
            .map(Catalog::External);
    }
    let database = match (&written.database_secret_ref, &written.storage) {
        (Some(_), Some(_)) => {
            return refuse(
                "metastore.storage",
                "is for the embedded database: remove this, or databaseSecretRef",
            );
        }
        (Some(named), None) => {
            let reference = SecretRef { name: named.name.clone(), key: "password".into() };
            Database::PostgreSql {
                secret: secret("spec.warehouse.metastore.databaseSecretRef", &reference)?.name,
            }
        }
        (None, Some(storage)) => {
            mebibytes("spec.warehouse.metastore.storage.size", &storage.size, 64)?;
            Database::Embedded { storage: storage.clone(), is_implied: false }
        }
        (None, None) => {
            let storage_class_name = tables.and_then(|tables| tables.storage_class_name.clone());
            Database::Embedded {
                storage: Storage { size: "1Gi".into(), storage_class_name },
                is_implied: true,
            }
        }
    };
    let idle_timeout = written.idle_timeout.as_deref().unwrap_or("5m");
    let idle_timeout = duration("spec.warehouse.metastore.idleTimeout", idle_timeout)?;
    if idle_timeout < LEAST_IDLE_TIMEOUT {
        return refuse("metastore.idleTimeout", &format!("must be at least {LEAST_IDLE_TIMEOUT:?}"));
    }
    let template =
        Template::around("spec.warehouse.metastore.podTemplate", &written.pod_template, &[names::CONTAINER])?;
    Ok(Catalog::Own(OwnMetastore { database, idle_timeout, template }))
}

fn server(uri: &str) -> Result<String, Invalid> {
    let is_host =
        |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    match uri.strip_prefix("thrift://").and_then(|rest| rest.trim_end_matches('/').split_once(':')) {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(format!("{host}:{port}")),
        _ => refuse("metastore.uri", "must be thrift://HOST:PORT, where the port is usually 9083"),
    }
}

fn checked_url(url: &str) -> Result<String, Invalid> {
    let is_plain =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !"$?#".contains(c));
    match url.split_once("://") {
        _ if secrets::in_address(url).is_some() => refuse(
            "url",
            "has a secret, which anyone who can read the Cluster would see: give the pods that in spec.podTemplate",
        ),
        Some(("file" | "local", _)) => {
            refuse("url", "is each pod's own disk: for a shared volume, use claimName")
        }
        Some((scheme, rest)) if is_plain(scheme) && is_plain(rest) => Ok(url.into()),
        _ => refuse("url", "must be a URL that Hadoop can write to, such as s3a://BUCKET/PREFIX"),
    }
}

#[cfg(test)]
mod tests {
    use tidepool_testkit::stored_cluster;

    use super::*;
    use crate::cluster::Cluster;
    use crate::valid::ValidCluster;

    fn check(warehouse: Value) -> Result<ValidCluster, Invalid> {
        let groups = json!([{"name": "a", "max": 1}]);
        let spec = json!({"image": "spark", "workerGroups": groups, "connect": {"enabled": true}, "warehouse": warehouse});
        ValidCluster::try_from(&stored_cluster::<Cluster>(spec))
    }

    #[test]
    fn what_would_not_be_honoured_is_refused_by_name() {
        for (warehouse, field) in [
            (json!({"claimName": "a", "url": "s3a://b"}), "url"),
            (json!({"claimName": "a", "storage": {"size": "1Gi"}}), "claimName"),
            (json!({"claimName": "-a"}), "claimName"),
            (json!({"url": "/data"}), "url"),
            (json!({"url": "file:///data"}), "url"),
            (json!({"url": "s3a://key:secret@bucket"}), "url"),
            (json!({"url": "s3a://b/${env.HOME}"}), "url"),
            (json!({"metastore": {"uri": "hive:9083"}}), "metastore.uri"),
            (json!({"metastore": {"uri": "thrift://hive:9083", "idleTimeout": "1h"}}), "metastore.uri"),
            (json!({"metastore": {"idleTimeout": "1s"}}), "metastore.idleTimeout"),
            (
                json!({"metastore": {"databaseSecretRef": {"name": "a"}, "storage": {"size": "1Gi"}}}),
                "metastore.storage",
            ),
        ] {
            assert_eq!(check(warehouse).unwrap_err().field, format!("spec.warehouse.{field}"));
        }
    }

    #[test]
    fn the_tables_volume_reaches_workers_and_connect_and_replaces_no_master() {
        let (before, after) = (check(Value::Null).unwrap(), check(json!({"claimName": "lake"})).unwrap());
        for template in [&after.groups[0].template, &after.connect.as_ref().unwrap().server.template] {
            assert_eq!(json!(template)["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"], "lake");
        }
        assert_eq!(after.client_conf["spark.sql.warehouse.dir"], "file:/warehouse");
        assert_ne!(before.groups[0].revision, after.groups[0].revision);
        assert_eq!(before.master.revision, after.master.revision);
    }

    #[test]
    fn a_metastore_that_runs_elsewhere_needs_no_claim_and_no_tunnel() {
        let cluster = check(json!({"metastore": {"uri": "thrift://a:1, thrift://b:2/"}})).unwrap();
        assert_eq!(cluster.job_template, Template::default());
        assert_eq!(
            crate::spark_conf::properties(&cluster.client_conf).replace('\\', ""),
            "spark.hadoop.hive.metastore.uris=thrift://a:1,thrift://b:2\nspark.sql.catalogImplementation=hive\n"
        );
    }
}
