//! A Cluster's two Secrets: `<name>-keys` for our own pods, and `<name>-client` for the user's.
//!
//! The operator may write Secrets but not read or watch them. So they are no children: it writes them whenever it
//! writes the client ConfigMap, and again when a pod seems to wait for one.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use strum::IntoEnumIterator;
use tidepool_api::names::{CLIENT_SUFFIX, KEYS_SUFFIX};
use tidepool_api::spark_conf::SparkConf;
use tidepool_client::pods::{ContainerState, FaultKind, PodView};
use tidepool_common::backoff::{Backoff, Waits};
use tidepool_wire::key::Purpose;

use super::{CLIENT_CONFIG, client};
use crate::cluster::action::Action;
use crate::cluster::children::Child;
use crate::cluster::connect;
use crate::cluster::desired::BuildContext;
use crate::cluster::state::ClusterState;
use crate::pods::{guard, keys};
use crate::runtime::clock::after;

/// The type of a Secret cannot be changed, so an update with this one fails on any Secret that is not ours.
const TYPE: &str = "tidepool.dev/cluster";
/// How long a pod waits before they are written again for it. The time doubles while it goes on waiting.
const REWRITE_AFTER: Waits = (Duration::from_secs(20), Duration::from_secs(600));

/// None while the keys in force came from a root key that the operator has lost, since the pods need them as they are.
pub fn build(context: &BuildContext) -> Vec<Secret> {
    let (root_key, uid) = (&context.config.root_key, &context.cluster.uid);
    match context.keys() {
        // A name that is taken then shows before any master is replaced for the keys.
        None => vec![
            secret(context, KEYS_SUFFIX, BTreeMap::new()),
            secret(context, CLIENT_SUFFIX, for_clients(context, None)),
        ],
        Some(key_set) if root_key.has_made(uid, key_set) => {
            let key = |purpose| root_key.key(uid, key_set, purpose);
            let all = Purpose::iter().map(|purpose| (keys::entry(key_set, purpose), key(purpose))).collect();
            vec![
                secret(context, KEYS_SUFFIX, all),
                secret(context, CLIENT_SUFFIX, for_clients(context, Some(&key))),
            ]
        }
        Some(_) => Vec::new(),
    }
}

fn for_clients(context: &BuildContext, key: Option<&dyn Fn(Purpose) -> String>) -> BTreeMap<String, String> {
    let cluster = context.cluster;
    let mut settings = client::settings(context, &SparkConf::new());
    if let Some(key) = key.filter(|_| context.image_and_auth.auth.is_none()) {
        settings.insert(keys::SECRET_SETTING.into(), key(Purpose::Spark));
    }
    if let Some(key) = key.filter(|_| cluster.own_metastore().is_some()) {
        settings.insert("spark.tidepool.metastore.secret".into(), key(Purpose::Metastore));
    }
    if let Some(key) = key.filter(|_| cluster.master.sleep_after.is_some()) {
        settings.insert("spark.tidepool.wake.secret".into(), key(Purpose::Wake));
    }
    let mut files = client::files(context, &settings);
    // With `envFrom` each key becomes a variable, and no container starts with bytes in one that are not text.
    files.insert(format!("{}.base64", guard::JAR_KEY), BASE64_STANDARD.encode(guard::JAR));

    let mut remote = connect::url(cluster);
    if let Some(key) = key {
        files.insert("token".into(), key(Purpose::Token));
        if let Some(address) = files.get_mut(client::ARCHIVE_KEY) {
            *address += &format!("?key={}", key(Purpose::Guest));
        }
        // Spark's own `token` parameter would make the client insist on TLS.
        remote = remote.map(|url| {
            let slash = if url.contains(';') { "" } else { "/" };
            format!("{url}{slash};authorization=Bearer%20{}", key(Purpose::Token))
        });
    }
    files.extend(remote.map(|url| ("SPARK_REMOTE".into(), url)));
    files
}

fn secret(context: &BuildContext, suffix: &'static str, files: BTreeMap<String, String>) -> Secret {
    let data = files.into_iter().map(|(key, text)| (key, ByteString(text.into()))).collect();
    let secret = Secret { type_: Some(TYPE.into()), data: Some(data), ..Default::default() };
    let mut secret =
        Child { suffix, ..CLIENT_CONFIG }.named(&context.cluster.namespace, &context.cluster.name, secret);
    secret.metadata.owner_references = Some(vec![context.owner()]);
    secret
}

/// Brings back a Secret that someone has deleted.
#[derive(Clone, Debug, Default)]
pub struct Restorer {
    /// `None` while no pod waits.
    due: Option<Timestamp>,
    backoff: Backoff,
}

impl Restorer {
    pub fn plan(&mut self, state: &ClusterState) -> Option<Action> {
        let may_lack_secret = |pod: &PodView| match &pod.container {
            ContainerState::Waiting => pod.node.is_some(),
            ContainerState::Stuck(fault) => pod.node.is_some() && fault.kind != FaultKind::Image,
            _ => false,
        };
        let observed = state.observed;
        if !observed.clients.waits_for_secret
            && !observed.kubernetes.pods.iter().any(|pod| may_lack_secret(pod))
        {
            *self = Self::default();
            return None;
        }
        let due = *self
            .due
            .get_or_insert_with(|| after(state.now, self.backoff.next(REWRITE_AFTER.0, REWRITE_AFTER.1)));
        if state.now < due || !super::has_client_config(state) || super::is_changing_secrets(state) {
            return None;
        }
        self.due = None;
        Some(Action::WriteSecrets)
    }
}
