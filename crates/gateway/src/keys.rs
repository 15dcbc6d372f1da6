//! The Cluster's generated keys. The gateway of an open cluster has none, and gets a new pod when they change.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hyper::HeaderMap;
use tidepool_wire::key::{self, Purpose};

/// What a driver is told that presents a wrong key, or none.
pub const NO_KEY: &str =
    "this driver does not have the Cluster's key: mount the Secret <name>-client, and start it again";

pub struct Keys {
    pub pages: String,
    pub token: String,
    pub agent: String,
    pub guest: String,
    pub history: String,
    /// Only a Cluster with a metastore of its own gives its gateway this one.
    pub metastore: Option<String>,
    /// Only a Cluster whose master sleeps gives it this one.
    pub wake: Option<String>,
    /// The file with the digest of the operator's key. It is read for each use, since that key changes with the
    /// operator's root key.
    pub operator_digest: PathBuf,
}

impl Keys {
    /// `folder` has a file for each purpose.
    pub fn read(folder: &Path, operator_digest: PathBuf) -> Result<Self> {
        let read = |purpose: Purpose| {
            let path = folder.join(purpose.to_string());
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            pages: read(Purpose::Pages)?,
            token: read(Purpose::Token)?,
            agent: read(Purpose::Agent)?,
            guest: read(Purpose::Guest)?,
            history: read(Purpose::History)?,
            metastore: read(Purpose::Metastore).ok(),
            wake: read(Purpose::Wake).ok(),
            operator_digest,
        })
    }

    pub fn is_operator(&self, headers: &HeaderMap) -> bool {
        let expected = std::fs::read_to_string(&self.operator_digest).ok();
        presented(headers).zip(expected).is_some_and(|(given, expected)| key::digest(given) == expected)
    }

    pub fn may_use_metastore(&self, headers: &HeaderMap) -> bool {
        presents(headers, self.metastore.as_deref())
    }

    pub fn may_wake(&self, headers: &HeaderMap) -> bool {
        presents(headers, self.wake.as_deref())
    }
}

fn presents(headers: &HeaderMap, key: Option<&str>) -> bool {
    presented(headers).zip(key).is_some_and(|(given, key)| key::is_same(given, key))
}

fn presented(headers: &HeaderMap) -> Option<&str> {
    headers.get(key::HEADER)?.to_str().ok()
}

/// What follows `Authorization: Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(hyper::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[cfg(test)]
impl Keys {
    /// Each key is its own name.
    pub fn named() -> Self {
        let [pages, token, agent, guest, history] =
            ["pages", "token", "agent", "guest", "history"].map(String::from);
        Self {
            pages,
            token,
            agent,
            guest,
            history,
            metastore: None,
            wake: None,
            operator_digest: PathBuf::new(),
        }
    }
}
