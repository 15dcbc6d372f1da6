//! Where the archive is, and what is said when that fails.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use tidepool_wire::Id;

use super::room::{self, Disk};

/// Of the layout. A later one gets a folder beside this.
const VERSION: &str = "v1";
/// The file that has the size of the claim. It is beside the layout's folder, so a copy of that to another claim lacks it.
const SIZE_FILE: &str = "size";
const DEFAULT_USAGE_RETENTION: Duration = Duration::from_hours(400 * 24);
pub const FULL: &str = "its volume is full: raise spec.history.storage.size, or lower spec.history.maxPerApplication or \
                        usageRetention. If the volume shares a node's disk, free that disk";

/// What the archive reads beside its store. Tests give it a clock and a disk of their own.
pub trait Environment: Send + Sync {
    fn now(&self) -> Timestamp;
    fn disk(&self, folder: &Path) -> Result<Disk>;
}

pub struct System;

impl Environment for System {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn disk(&self, folder: &Path) -> Result<Disk> {
        let stat = rustix::fs::statvfs(folder)?;
        let blocks = stat.f_blocks.saturating_sub(stat.f_bfree).saturating_add(stat.f_bavail);
        if blocks == 0 {
            // Some network file systems report no size at all.
            return Ok(Disk { capacity: u64::MAX, free: u64::MAX });
        }
        Ok(Disk {
            capacity: blocks.saturating_mul(stat.f_frsize),
            free: stat.f_bavail.saturating_mul(stat.f_frsize),
        })
    }
}

#[derive(clap::Args, Clone)]
#[group(id = "archiving")]
pub struct Options {
    /// Keep the archive in this folder, or at this s3:// address
    #[arg(long = "archive", value_name = "DIR|URL", required = false, requires = "key")]
    pub place: String,
    /// The first part of every path on its port
    #[arg(long = "archive-key", required = false)]
    pub key: Id,
    /// A folder of files that are named and used as the AWS_ variables are
    #[arg(long = "archive-credentials", value_name = "DIR")]
    pub credentials: Option<PathBuf>,
    /// The size of its volume
    #[arg(long = "archive-bytes")]
    pub size: Option<u64>,
    /// The most that is kept of one application
    #[arg(long = "archive-application-bytes", default_value_t = 1 << 30)]
    pub most_bytes: u64,
    /// How long a run is kept after its end
    #[arg(long = "archive-seconds", default_value_t = 7 * 24 * 3600)]
    pub retention_seconds: u64,
    /// How long usage is kept [default: 400 days, or as long as runs if that is longer]
    #[arg(long = "archive-usage-seconds")]
    pub usage_seconds: Option<u64>,
}

impl Options {
    /// It reads the credentials afresh, so a Secret that changes or appears is noticed.
    pub(super) fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let Some((bucket, prefix)) = self.place.strip_prefix("s3://").and_then(|rest| rest.split_once('/'))
        else {
            let root = Path::new(&self.place).join(VERSION);
            std::fs::create_dir_all(&root)?;
            let files = LocalFileSystem::new_with_prefix(root)?;
            return Ok(Arc::new(files.with_automatic_cleanup(true).with_fsync(true)));
        };
        // The agents try again, and the status should tell of a fault soon.
        let retry =
            RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..Default::default() };
        // Not every store can delete several objects in one request, and single deletes cost nothing.
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_allow_http(true)
            .with_retry(retry)
            .with_disable_bulk_delete(true);
        if let Some(folder) = &self.credentials {
            builder = with_credentials(builder, folder)?;
        }
        let _ = crate::cryptography().install_default();
        let prefix =
            object_store::path::Path::parse(format!("{prefix}/{VERSION}")).context("spec.history.url")?;
        Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
    }

    pub(super) fn is_bucket(&self) -> bool {
        self.place.starts_with("s3://")
    }

    pub(super) fn usage_retention_seconds(&self) -> u64 {
        self.usage_seconds.unwrap_or(DEFAULT_USAGE_RETENTION.as_secs().max(self.retention_seconds))
    }
}

fn with_credentials(mut builder: AmazonS3Builder, folder: &Path) -> Result<AmazonS3Builder> {
    let mut values = BTreeMap::new();
    for file in std::fs::read_dir(folder)?.flatten().filter(|file| file.path().is_file()) {
        let value = encoding_rs::UTF_8.decode(&std::fs::read(file.path())?).0.trim().to_owned();
        values.insert(file.file_name().to_string_lossy().to_lowercase(), value);
    }
    let mut is_empty = true;
    let authorities =
        values.get("aws_ca_bundle").map(|bundle| Certificate::from_pem_bundle(bundle.as_bytes()));
    // Where it is a path, as for other programs, it has no effect. These options replace the client's, so they come first.
    if let Some(authorities) = authorities.transpose()?.filter(|authorities| !authorities.is_empty()) {
        let options =
            authorities.into_iter().fold(ClientOptions::new(), ClientOptions::with_root_certificate);
        builder = builder.with_client_options(options.with_allow_http(true));
        values.remove("aws_ca_bundle");
        is_empty = false;
    }
    for (name, value) in values {
        let name = if name == "aws_s3_endpoint" { "aws_endpoint" } else { &name };
        match name.parse() {
            Ok(key) => (builder, is_empty) = (builder.with_config(key, value), false),
            Err(_) => tracing::warn!("the key {name} of spec.history.secretRef has no effect"),
        }
    }
    ensure!(
        !is_empty,
        "spec.history.secretRef: make that Secret, with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    );
    Ok(builder)
}

/// Returns the size of the claim at `folder`, and records it there for a later gateway that is told a smaller one.
pub(super) fn remember_size(folder: &Path, asked: u64, used: u64) -> u64 {
    let path = folder.join(SIZE_FILE);
    let recorded = std::fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
    let claimed = room::claimed(asked, recorded, used);
    if recorded != Some(claimed) {
        let draft = path.with_extension("new");
        let written =
            std::fs::write(&draft, format!("{claimed}\n")).and_then(|()| std::fs::rename(&draft, &path));
        // A full volume must still be tidied.
        if let Err(error) = written {
            tracing::warn!("the archive: cannot write {}: {error}", path.display());
        }
    }
    claimed
}

/// The same words for the same fault, which the store's own are not.
pub fn explain(error: &anyhow::Error) -> String {
    let all = format!("{error:#}");
    let says = |words: &[&str]| words.iter().any(|word| all.contains(word));
    if says(&["No space left", "quota exceeded"]) {
        FULL.into()
    } else if says(&["NoSuchBucket"]) {
        "its bucket does not exist: make it, or correct spec.history.url".into()
    } else if says(&["401 Unauthorized", "403 Forbidden"]) {
        "the object store refuses its credentials: check spec.history.secretRef, and that they may list, read, write and \
         delete under spec.history.url"
            .into()
    } else {
        let cause = error.root_cause().to_string();
        let cause = cause.split("<RequestId>").next().unwrap_or_default();
        format!("its store cannot be used, so check spec.history: {cause}")
    }
}
