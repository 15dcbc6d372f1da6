//! What `--dry-run` prints: a manifest that can be reviewed, committed, and applied again after an edit.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::ByteString;
use kube::api::ObjectMeta;
use serde::Serialize;
use tidepool_common::yaml::{self, Text};

use super::manifest::Manifest;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Secret<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: &'a ObjectMeta,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    string_data: BTreeMap<&'a str, Text<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    data: BTreeMap<&'a str, &'a ByteString>,
}

pub fn yaml(manifest: &Manifest) -> Result<String> {
    let application = yaml::to_string(&manifest.application)?;
    let Some(secret) = &manifest.secret else { return Ok(application) };
    let mut shown = Secret {
        api_version: "v1",
        kind: "Secret",
        metadata: &secret.metadata,
        string_data: BTreeMap::new(),
        data: BTreeMap::new(),
    };
    for (name, content) in secret.data.iter().flatten() {
        match str::from_utf8(&content.0).ok().filter(|text| !text.contains('\0')) {
            Some(text) => _ = shown.string_data.insert(name, Text(text)),
            None => _ = shown.data.insert(name, content),
        }
    }
    Ok(format!("{}---\n{application}", yaml::to_string(&shown)?))
}
