//! `tidepool submit`, as a user runs it from a folder of their own.

use anyhow::Result;

use crate::command::{cluster_tool, output};
use crate::{Namespace, paths};

/// Runs it among these files, each a name with its text. It returns the job's standard output, and an error has both
/// streams.
pub async fn among_files(
    namespace: &Namespace,
    cluster: &str,
    files: &[(&str, &str)],
    arguments: &[&str],
) -> Result<String> {
    let folder = tempfile::tempdir()?;
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text)?;
    }
    let mut command = cluster_tool(paths::tidepool())?;
    command.current_dir(&folder).args(["submit", "--namespace", &namespace.name, "--cluster", cluster]);
    let printed = output(command.args(arguments), "").await;
    let outcome = if printed.is_ok() { "succeeded" } else { "failed" };
    namespace.note(&format!("submit {} has {outcome}", arguments.join(" ")));
    printed
}
