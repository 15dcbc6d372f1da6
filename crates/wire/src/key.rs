//! A Cluster's generated keys: what each is for, and how it is presented and checked.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The header in which Spark's pages and the gateway's port for the operator take their key.
pub const HEADER: &str = "x-tidepool-key";

/// Each has a key of its own, so that a pod can do no more than its part. Running pods refer to these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    /// Spark's own authentication, of the master, workers, drivers, executors and the shuffle service.
    Spark,
    /// The pages of those, the fence, and the history server's pages. The operator and the gateway present it.
    Pages,
    /// What people present to Connect and to the UI.
    Token,
    /// With this our own agents write to the archive.
    Agent,
    /// With this an agent in a pod of the user's own does.
    Guest,
    /// With this the history server reads event logs.
    History,
    ClassData,
    /// With this a driver wakes and calls the metastore.
    Metastore,
    /// With this a driver fetches its Python packages.
    Packages,
    /// With this a driver of the user's own wakes the master.
    Wake,
}

/// A key cannot be worked out from this, so it may stand where anyone can read it.
pub fn digest(key: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(key))
}

/// It takes as long whichever character is wrong.
pub fn is_same(given: &str, expected: &str) -> bool {
    given.as_bytes().ct_eq(expected.as_bytes()).into()
}
