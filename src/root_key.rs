//! Pure: the operator's one secret, from which it works out the keys of every Cluster.
//!
//! So it never has to read a Cluster's Secrets, and has no right to.

use std::fmt;

use ring::hmac;
use tidepool_api::valid::KeySet;
use tidepool_wire::key::{Purpose, digest};

#[derive(Clone)]
pub struct RootKey(hmac::Key);

impl RootKey {
    pub fn new(bytes: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, bytes))
    }

    pub fn key_set(&self, cluster_uid: &str, rotation: &str) -> KeySet {
        KeySet {
            rotation: rotation.into(),
            digest: digest(self.derive(cluster_uid, Purpose::Pages.into(), rotation)),
        }
    }

    /// Whether these keys came from this root key. If not, the keys that it gives for them are other ones.
    pub fn has_made(&self, cluster_uid: &str, keys: &KeySet) -> bool {
        self.key_set(cluster_uid, &keys.rotation) == *keys
    }

    pub fn key(&self, cluster_uid: &str, keys: &KeySet, purpose: Purpose) -> String {
        self.derive(cluster_uid, purpose.into(), &keys.rotation)
    }

    /// What the operator presents to the gateway. No pod has it, so it needs no rotation.
    pub fn operator_key(&self, cluster_uid: &str) -> String {
        self.derive(cluster_uid, "operator", "")
    }

    /// Running pods have keys that were made in this way, so it never changes. A key begins with a letter, because
    /// WebHDFS takes one as a user's name.
    fn derive(&self, cluster_uid: &str, purpose: &str, rotation: &str) -> String {
        let tag = hmac::sign(&self.0, [cluster_uid, purpose, rotation].join("\n").as_bytes());
        let number = u128::from_be_bytes(*tag.as_ref().first_chunk().expect("a tag has 32 bytes"));
        format!("k{number:032x}")
    }
}

impl fmt::Debug for RootKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("RootKey")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn no_two_clusters_purposes_rotations_or_root_keys_share_a_key() {
        let mut all = Vec::new();
        for root in [RootKey::new(b"one"), RootKey::new(b"two")] {
            for (uid, rotation) in [("a", ""), ("a", "later"), ("b", "")] {
                let keys = root.key_set(uid, rotation);
                assert_eq!(keys.digest, digest(root.key(uid, &keys, Purpose::Pages)));
                all.extend(Purpose::iter().map(|purpose| root.key(uid, &keys, purpose)));
            }
            all.push(root.operator_key("a"));
        }
        assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
        assert!(!RootKey::new(b"two").has_made("a", &RootKey::new(b"one").key_set("a", "")));
    }

    /// If this changes, an upgraded operator is locked out of every running master.
    #[test]
    fn keys_are_the_same_in_every_release() {
        let root = RootKey::new(b"root");
        assert_eq!(
            root.key("uid", &root.key_set("uid", ""), Purpose::Spark),
            "kcfbf36034a7e7224a6de99c3e12b23e9"
        );
    }
}
