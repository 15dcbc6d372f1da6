//! The last release, which `make` builds in the folder TIDEPOOL_RELEASED.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::command::run;
use crate::{Chart, Namespace};

const FOLDER: &str = "TIDEPOOL_RELEASED";
/// The tag of its image.
pub const TAG: &str = "released";
/// A benchmark fails if ours takes more than this of the release's time. The excess is for the noise of a median.
pub const NO_SLOWER: f64 = 1.03;

/// Loads its image, and returns its chart.
pub async fn import() -> Result<PathBuf> {
    let folder = env::var(FOLDER).context("run this through make, which builds the last release")?;
    run("ctr", &["--namespace", "k8s.io", "images", "import", &format!("{folder}/image.tar")]).await?;
    Ok(format!("{folder}/source/charts/tidepool").into())
}

/// Installs our chart, and gives `bench` a namespace. If a release is named, `bench` also gets one that the release's
/// operator looks after, so that the two can take turns on one node.
pub async fn side_by_side<T>(
    name: &str,
    bench: impl AsyncFnOnce(&Namespace, Option<&Namespace>) -> Result<T>,
) -> Result<T> {
    Namespace::scope(name, async |ours| {
        if env::var_os(FOLDER).is_none() {
            Chart::install(json!({})).await?;
            return bench(ours, None).await;
        }
        Chart::install(json!({"watchNamespaces": [ours.name]})).await?;
        Namespace::scope("released", async |theirs| {
            let values =
                json!({"image": {"tag": TAG}, "crds": {"install": false}, "watchNamespaces": [theirs.name]});
            Chart::install_as("released", "released-system", &import().await?, values).await?;
            bench(ours, Some(theirs)).await
        })
        .await
    })
    .await
}
