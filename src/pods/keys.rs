//! Gives a pod its Cluster's keys, which the kubelet reads from the Secret `<name>-keys`.

use k8s_openapi::api::core::v1::{EnvVar, Volume};
use tidepool_api::cluster::SecretRef;
use tidepool_api::names::{self, CLIENT_SUFFIX, KEYS_SUFFIX};
use tidepool_api::spark_conf::SparkConf;
use tidepool_api::valid::{ImageAndAuth, KeySet, ValidCluster};
use tidepool_launcher::plan::KEY_FILTER;
use tidepool_wire::key::Purpose;

use super::guard::GUARD_DIR;
use super::{SparkPod, config_map_volume, from_secret, secret_volume};

/// `make generate` builds it, and `make lint` fails when it differs from its sources.
pub const FILTER_JAR: &[u8] = include_bytes!("../../guard/filter.jar");
/// Keys of the client ConfigMap. The first is that jar.
pub const FILTER_JAR_KEY: &str = "filter.jar";
/// The digest of the key that the operator presents to the gateway.
pub const OPERATOR_DIGEST_KEY: &str = "operator.sha256";
/// Empty, unless the operator has lost the root key from which the pods' keys came. It then has the digest of the key
/// that the operator presents to Spark's pages in place of theirs.
pub const SUCCESSOR_KEY: &str = "successor.sha256";

/// Spark insists on a setting for its secret, and then prefers the variable.
pub const SECRET_SETTING: &str = "spark.authenticate.secret";
pub const IN_THE_ENVIRONMENT: &str = "in-the-environment";
const FILTERS: &str = "spark.ui.filters";

/// Its name in the Secret. A pod whose keys are not there yet then waits, and does not start with the last ones.
pub fn entry(keys: &KeySet, purpose: Purpose) -> String {
    format!("{purpose}-{}", keys.id())
}

fn reference(cluster: &ValidCluster, keys: &KeySet, purpose: Purpose) -> SecretRef {
    SecretRef { name: names::child(&cluster.name, KEYS_SUFFIX), key: entry(keys, purpose) }
}

pub fn key_variable(name: &str, cluster: &ValidCluster, keys: &KeySet, purpose: Purpose) -> EnvVar {
    from_secret(name, reference(cluster, keys, purpose))
}

/// With a file for each purpose, under its name.
pub fn key_volume(cluster: &ValidCluster, keys: &KeySet, purposes: &[Purpose]) -> Volume {
    let files: Vec<_> = purposes.iter().map(|purpose| (entry(keys, *purpose), purpose.to_string())).collect();
    let files: Vec<_> = files.iter().map(|(key, path)| (key.as_str(), path.as_str())).collect();
    secret_volume("tidepool-keys", &names::child(&cluster.name, KEYS_SUFFIX), &files)
}

/// The user's, or else the generated one.
pub(super) fn spark_secret(cluster: &ValidCluster, image_and_auth: &ImageAndAuth) -> Option<SecretRef> {
    let generated = image_and_auth.keys.as_ref().map(|keys| reference(cluster, keys, Purpose::Spark));
    image_and_auth.auth.clone().or(generated)
}

/// Has a JVM's pages ask for the key, before any filter of the user's.
pub fn close_pages(conf: &mut SparkConf, keys: &KeySet) {
    let theirs = conf.get(FILTERS).filter(|theirs| !theirs.trim().is_empty());
    conf.insert(FILTERS.into(), theirs.map_or(KEY_FILTER.into(), |theirs| format!("{KEY_FILTER},{theirs}")));
    conf.insert(format!("spark.{KEY_FILTER}.param.digest"), keys.digest.clone());
    conf.insert(format!("spark.{KEY_FILTER}.param.successor"), format!("{GUARD_DIR}/{SUCCESSOR_KEY}"));
}

impl SparkPod {
    /// For a master, a worker or the history server. A driver has the filter in its guard.
    pub(super) fn mount_filter(&mut self, cluster: &ValidCluster) {
        let files = [FILTER_JAR_KEY, SUCCESSOR_KEY].map(|key| (key, key));
        let config_map = names::child(&cluster.name, CLIENT_SUFFIX);
        self.mount_read_only(GUARD_DIR, config_map_volume("tidepool-guard", config_map, &files));
        self.plan.add_to_class_path(&format!("{GUARD_DIR}/{FILTER_JAR_KEY}"));
    }
}
