//! The submitter's own files. They reach the driver's working directory in a Secret, or are copied into its pod.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tidepool_api::application::settings::{ARCHIVES, FILE_LISTS};
use tidepool_api::spark_conf::{SparkConf, items};

/// Kubernetes takes 1 MiB.
const SECRET_BYTES: u64 = 900 << 10;
const PATTERN_SIGNS: [char; 3] = ['*', '?', '['];

/// By the name that the driver sees.
#[derive(Default, Deserialize, Serialize)]
pub struct Files(pub BTreeMap<String, LocalFile>);

#[derive(Deserialize, PartialEq, Serialize)]
pub struct LocalFile {
    pub path: PathBuf,
    pub size: u64,
    modified: SystemTime,
}

impl LocalFile {
    /// Opening a pipe could wait for ever, so this looks first.
    pub fn at(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?;
        ensure!(!metadata.is_dir(), "{path:?} is a folder, and not a file: put it into a zip archive");
        ensure!(
            metadata.is_file(),
            "{path:?} is a pipe or a device, which can be read only once: save it to a file"
        );
        fs::File::open(path).with_context(|| format!("cannot read {path:?}"))?;
        Ok(Self { path: fs::canonicalize(path)?, size: metadata.len(), modified: metadata.modified()? })
    }

    pub fn check_unchanged(&self) -> Result<()> {
        ensure!(Self::at(&self.path)? == *self, "{:?} has changed since it was submitted", self.path);
        Ok(())
    }
}

/// Gathers the files that a command line names.
#[derive(Default)]
pub struct Collector {
    pub files: Files,
    /// Where each entry of the driver's directory comes from, also those that the driver fetches or unpacks.
    origins: BTreeMap<String, String>,
}

impl Collector {
    /// Returns what the driver is to call the program.
    pub fn add_program(&mut self, written: &str) -> Result<String> {
        match local_path(written).filter(|_| written != "spark-internal") {
            Some(path) => self.take(Path::new(&path), None),
            // Executors fetch a jar by its name.
            None if written.ends_with(".jar") => self.add_remote(written, None).map(|()| written.into()),
            None => Ok(written.into()),
        }
    }

    /// Takes the local files of each list along, and writes the driver's names for them in their place.
    pub fn add_lists(&mut self, conf: &mut SparkConf) -> Result<()> {
        for (key, _) in FILE_LISTS {
            let mut list = Vec::new();
            for item in items(&conf.remove(key).unwrap_or_default()) {
                list.extend(self.add(item, key == ARCHIVES)?);
            }
            if !list.is_empty() {
                conf.insert(key.into(), list.join(","));
            }
        }
        Ok(())
    }

    fn add(&mut self, written: &str, is_archive: bool) -> Result<Vec<String>> {
        let (address, alias) = match written.rsplit_once('#').filter(|_| !Path::new(written).exists()) {
            Some((address, alias)) => (address, Some(alias)),
            None => (written, None),
        };
        let is_name = |alias: &str| !alias.contains('/') && !["", ".", ".."].contains(&alias);
        ensure!(
            alias.is_none_or(is_name),
            "what follows the # in {:?} must be a name, and not a path",
            shown(written)
        );
        let Some(path) = local_path(address) else {
            self.add_remote(address, alias)?;
            return Ok(vec![written.into()]);
        };
        let mut entries = Vec::new();
        for path in matches(&path)? {
            entries.push(match alias {
                Some(alias) if is_archive => {
                    self.claim(alias, &format!("what is in {}", path.display()))?;
                    format!("{}#{alias}", self.take(&path, None)?)
                }
                _ => self.take(&path, alias)?,
            });
        }
        if let Some(odd) =
            entries.iter().find(|entry| entry.contains(PATTERN_SIGNS) || entry.contains([',', '{']))
        {
            bail!(
                "Spark would read the name {odd:?} as a list or a pattern: rename the file, or write FILE#NAME"
            );
        }
        Ok(entries)
    }

    fn add_remote(&mut self, address: &str, alias: Option<&str>) -> Result<()> {
        let path = address.split('?').next().unwrap_or_default();
        match alias.or(path.rsplit('/').next()).unwrap_or_default() {
            "" if address.starts_with("local:") => Ok(()),
            "" => bail!("{:?} is a folder: put it into a zip archive, or write a pattern", shown(address)),
            name if name.contains(PATTERN_SIGNS) => Ok(()),
            name => self.claim(name, &shown(address)),
        }
    }

    fn take(&mut self, path: &Path, alias: Option<&str>) -> Result<String> {
        ensure!(
            path.exists(),
            "cannot read {path:?}: there is no such file. For one in the image, write local:///PATH"
        );
        let file = LocalFile::at(path)?;
        let name = alias.or(path.file_name().and_then(|name| name.to_str()));
        let name = name.with_context(|| format!("the name of {path:?} is not UTF-8: rename it"))?;
        self.claim(name, &file.path.to_string_lossy())?;
        self.files.0.insert(name.into(), file);
        Ok(name.into())
    }

    fn claim(&mut self, name: &str, origin: &str) -> Result<()> {
        let known = self.origins.entry(name.into()).or_insert(origin.into());
        ensure!(
            known == origin,
            "{origin:?} and {known:?} would both be {name:?} to the driver: rename one, or write FILE#NAME"
        );
        Ok(())
    }
}

/// `None` for a URL, or a file in the image.
fn local_path(written: &str) -> Option<String> {
    match written.strip_prefix("file://").or(written.strip_prefix("file:")) {
        Some(path) if Path::new(path).exists() => Some(path.into()),
        Some(path) => Some(percent_decode_str(path).decode_utf8_lossy().into()),
        None => (!written.contains(":/")).then(|| written.into()),
    }
}

/// A scheduler has no shell that would expand a pattern.
fn matches(path: &str) -> Result<Vec<PathBuf>> {
    if !path.contains(PATTERN_SIGNS) || Path::new(path).exists() {
        return Ok(vec![path.into()]);
    }
    let found = glob::glob(path).with_context(|| format!("{path:?} is neither a file nor a pattern"))?;
    let found: Vec<_> = found.collect::<Result<_, _>>()?;
    if found.is_empty() {
        bail!("no file matches {path:?}. For files in the image, write local:///PATTERN");
    }
    Ok(found)
}

/// Without its login and its signature.
fn shown(address: &str) -> String {
    let mut bytes = address.as_bytes().to_vec();
    tidepool_common::secrets::mask_urls(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

impl Files {
    pub fn need_upload(&self) -> bool {
        let is_key = |name: &String| {
            !name.starts_with("..")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        self.0.values().map(|file| file.size).sum::<u64>() > SECRET_BYTES || !self.0.keys().all(is_key)
    }

    /// For the job's Secret. It is empty if they do not fit one.
    pub fn contents(&self) -> Result<BTreeMap<String, ByteString>> {
        if self.need_upload() {
            return Ok(BTreeMap::new());
        }
        self.0.iter().map(|(name, file)| Ok((name.clone(), ByteString(fs::read(&file.path)?)))).collect()
    }
}
