//! The digests from which revisions and pods' names are made.

use serde_json::Value;
use sha2::{Digest, Sha256};

/// A short digest that depends neither on the order of keys nor on the release.
pub fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    Sha256::digest(value.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
