//! Shuffle files on a shared path. An executor that leaves moves its own there, by Spark's fallback storage, and so
//! they keep no worker.

mod sweeper;

use tidepool_api::spark_conf::SparkConf;
use tidepool_api::valid::ValidCluster;

pub use self::sweeper::{Sweep, Sweeper};
use crate::spark::driver::{FALLBACK_PATH, PEER_DISK_LIMIT};

/// The Cluster's own folder, since two masters can give out the same application ID. It is under the path that the
/// client settings name, or else beside the warehouse's tables. An empty path turns this off.
fn folder(cluster: &ValidCluster) -> Option<String> {
    let path = match cluster.client_conf.get(FALLBACK_PATH).map(|path| path.trim()) {
        Some("") => return None,
        Some(path) => path.trim_end_matches('/').to_owned(),
        None => {
            format!("{}/.tidepool-shuffle", cluster.warehouse.as_ref()?.location()?.trim_end_matches('/'))
        }
    };
    Some(format!("{path}/{}.{}/", cluster.namespace, cluster.name))
}

/// `settings` are the Cluster's for its drivers.
pub fn use_shared_path(cluster: &ValidCluster, settings: &mut SparkConf) {
    let Some(folder) = folder(cluster) else {
        settings.remove(FALLBACK_PATH);
        return;
    };
    settings.insert(FALLBACK_PATH.into(), folder);
    // Another executor would otherwise take the files, and they would keep its worker.
    settings.entry(PEER_DISK_LIMIT.into()).or_insert("0".into());
    settings.entry("spark.storage.decommission.fallbackStorage.cleanUp".into()).or_insert("true".into());
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_api::cluster::Cluster;
    use tidepool_testkit::{merged, stored_cluster};

    use super::*;

    #[test]
    fn files_go_to_the_users_path_or_else_beside_the_tables() {
        let named = |path| json!({"warehouse": {}, "client": {"sparkConf": {FALLBACK_PATH: path}}});
        for (fields, path) in [
            (json!({}), None),
            (json!({"warehouse": {"metastore": {"uri": "thrift://hive:9083"}}}), None),
            (json!({"warehouse": {"url": "s3a://lake/"}}), Some("s3a://lake/.tidepool-shuffle")),
            (named("/mnt/shared/"), Some("/mnt/shared")),
            (named(""), None),
        ] {
            let spec = merged(json!({"image": "spark", "workerGroups": []}), fields);
            let cluster = ValidCluster::try_from(&stored_cluster::<Cluster>(spec)).unwrap();
            let mut settings = cluster.client_conf.clone();
            use_shared_path(&cluster, &mut settings);
            let expected = path.map(|path| format!("{path}/{}.{}/", cluster.namespace, cluster.name));
            assert_eq!(settings.get(FALLBACK_PATH), expected.as_ref());
            assert_eq!(settings.contains_key(PEER_DISK_LIMIT), path.is_some());
        }
    }
}
