//! Makes a set of packages into Spark's Connect client, which every shared job fetches and imports.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process::spark_home;

/// No job imports these, and they are a third of the files.
const UNUSED: &[&str] = &["pandas/tests", "pyarrow/tests", "pyarrow/include", "pyarrow/src"];

/// Spark has its Python as zipped sources, which each job would otherwise compile.
pub fn copy_pyspark(python: &str, site: &Path) -> Result<()> {
    let folder = spark_home().join("python/lib");
    for entry in fs::read_dir(&folder).with_context(|| format!("the image has no {}", folder.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "zip") {
            let unpacked = Command::new(python).args(["-m", "zipfile", "-e"]).args([&path, site]).status();
            let unpacked = unpacked.with_context(|| format!("the image has no {python}"))?;
            ensure!(unpacked.success(), "cannot unpack {}", path.display());
        }
    }
    // A file that does not compile is only slower to import.
    Command::new(python).args(["-m", "compileall", "-qq"]).arg(site).status()?;
    Ok(())
}

/// Whether the image has all else that the client needs.
pub fn is_complete(python: &str, site: &Path) -> bool {
    // Run with no file and no prompt, PySpark takes itself for a doctest, and exits with 0 whatever it lacks.
    let mut check = Command::new(python);
    check.args(["-c", "__file__ = 'check'; import pyspark.sql.connect.session"]).current_dir(site);
    check.stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

pub fn prune(site: &Path) {
    for folder in UNUSED {
        fs::remove_dir_all(site.join(folder)).ok();
    }
}
