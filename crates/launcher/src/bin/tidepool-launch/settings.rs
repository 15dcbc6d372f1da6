//! Gives a driver the image's own `spark-defaults.conf` beneath the operator's settings. Spark 3.5 reads only one file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use tidepool_launcher::plan::Driver;

use crate::output::say;
use crate::process::spark_home;

/// The operator sets these only to load the guard, so the image's values are kept behind ours, after this separator.
const JOINED: [(&str, &str); 2] =
    [("spark.driver.defaultJavaOptions", " "), ("spark.plugins.defaultList", ",")];

pub fn write(driver: &Driver) -> Result<()> {
    let folder = env::var_os("SPARK_CONF_DIR").map_or_else(|| spark_home().join("conf"), PathBuf::from);
    let images = fs::read(folder.join("spark-defaults.conf")).unwrap_or_default();
    let ours = fs::read_to_string(&driver.mounted_settings).context("cannot read the job's settings")?;
    let (both, replaced) = merge(&String::from_utf8_lossy(&images), &ours);
    if !replaced.is_empty() {
        say(&format!(
            "The Cluster or the job replaces these of the image's settings: {}",
            replaced.join(", ")
        ));
    }
    fs::write(&driver.properties_file, both)
        .with_context(|| format!("cannot write {}", driver.properties_file))
}

/// One file, in which the later of two values counts, and the keys whose values in the image it replaces.
fn merge(images: &str, ours: &str) -> (String, Vec<String>) {
    // The empty line ends an entry that would go on in the next.
    let mut both = format!("{images}\n\n{ours}");
    let mut replaced = Vec::new();
    let ours = entries(ours);
    for (key, theirs) in entries(images) {
        let Some(value) = ours.get(&key) else { continue };
        match JOINED.iter().find(|(joined, _)| *joined == key) {
            Some((_, separator)) => both += &format!("{key}={value}{separator}{theirs}\n"),
            None => replaced.push(key),
        }
    }
    (both, replaced)
}

/// The values keep their escapes, since they are only written out again.
fn entries(properties: &str) -> BTreeMap<String, String> {
    const SEPARATORS: [char; 4] = [' ', '\t', '=', ':'];
    let lines = properties.replace("\r\n", "\n").replace("\\\n", "");
    let pairs = lines.lines().filter_map(|line| line.trim_start().split_once(SEPARATORS));
    let settings = pairs.filter(|(key, _)| key.starts_with("spark."));
    settings.map(|(key, value)| (key.into(), value.trim_start_matches(SEPARATORS).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_images_java_options_and_plugins_join_the_guard() {
        let images = "spark.a 1\r\nspark.b 2\nspark.driver.defaultJavaOptions = -Da \\\n -Db\nspark.plugins.defaultList: Theirs";
        let ours =
            "spark.a=3\nspark.driver.defaultJavaOptions=-javaagent:g\nspark.plugins.defaultList=Guard\n";
        let (both, replaced) = merge(images, ours);
        let joined =
            "spark.driver.defaultJavaOptions=-javaagent:g -Da  -Db\nspark.plugins.defaultList=Guard,Theirs\n";
        assert_eq!((both, replaced), (format!("{images}\n\n{ours}{joined}"), vec!["spark.a".into()]));
    }
}
