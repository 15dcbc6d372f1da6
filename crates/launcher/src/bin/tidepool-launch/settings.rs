//! Gives a driver the image's own `spark-defaults.conf` beneath the operator's settings. Spark 3.5 reads only one file.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use tidepool_launcher::plan::Driver;

use crate::output::say;
use crate::process::spark_home;

pub fn write(driver: &Driver) -> Result<()> {
    let folder = env::var_os("SPARK_CONF_DIR").map_or_else(|| spark_home().join("conf"), PathBuf::from);
    let images = fs::read(folder.join("spark-defaults.conf")).unwrap_or_default();
    let ours = fs::read_to_string(&driver.mounted_settings).context("cannot read the job's settings")?;
    let replaced =
        Vec::from_iter(keys(&String::from_utf8_lossy(&images)).intersection(&keys(&ours)).cloned());
    if !replaced.is_empty() {
        say(&format!(
            "The Cluster or the job replaces these of the image's settings: {}",
            replaced.join(", ")
        ));
    }
    // The later of two values counts. The empty line ends an entry that would go on in the next.
    fs::write(&driver.properties_file, [&images, &b"\n\n"[..], ours.as_bytes()].concat())
        .with_context(|| format!("cannot write {}", driver.properties_file))
}

fn keys(properties: &str) -> BTreeSet<String> {
    let first_words =
        properties.lines().filter_map(|line| line.trim_start().split([' ', '\t', '=', ':']).next());
    first_words.filter(|word| word.starts_with("spark.")).map(String::from).collect()
}
