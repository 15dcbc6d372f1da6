//! A job's Python packages, from `--requirements` and from its program's own inline metadata.

use std::path::Path;

use anyhow::{Context, Result};
use tidepool_api::python::{Python, Requirements};

use super::files::{Files, LocalFile};

pub fn read(file: Option<&Path>, main: &str, files: &Files) -> Result<Option<Python>> {
    let mut requirements = Requirements::default();
    if let Some(program) = files.0.get(main).filter(|_| main.ends_with(".py")) {
        requirements = Requirements::from_script(main, &text(&program.path)?)?;
    }
    if let Some(path) = file {
        let listed =
            Requirements::from_file(&path.to_string_lossy(), &text(path).context("--requirements")?)?;
        requirements = listed.over(&requirements);
    }
    Ok((!requirements.is_empty()).then(|| Python { requirements: requirements.lines().into() }))
}

/// PowerShell saves the output of `pip freeze` in UTF-16, which its byte order mark says.
fn text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(LocalFile::at(path)?.path)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}
