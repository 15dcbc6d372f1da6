//! A workload derived from the TPC-H benchmark of the Transaction Processing Performance Council. Its times are not
//! comparable with published TPC-H results.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::command::output;
use crate::{Namespace, paths};

pub const QUERIES: &str = include_str!("queries.sql");
/// Loads the files under [`MOUNT_PATH`] into tables of the same names. The two largest are partitioned by year.
pub const LOAD: &str = include_str!("load.py");
pub const MOUNT_PATH: &str = "/tpch";

/// A Parquet file for each table.
pub struct Data(PathBuf);

impl Data {
    pub async fn generate(namespace: &Namespace, scale: &str) -> Result<Self> {
        let folder = namespace.volume()?.with_extension("tpch");
        let mut generate = Command::new(tool("tpchgen-cli"));
        output(generate.args(["parquet", "--scale-factor", scale, "--output-dir"]).arg(&folder), "").await?;
        Ok(Self(folder))
    }

    /// Adds the files to a pod template whose first container is Spark's.
    pub fn mount_in(&self, template: &mut Value) {
        template["spec"]["volumes"] = json!([{"name": "tpch", "hostPath": {"path": self.0}}]);
        template["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "tpch", "mountPath": MOUNT_PATH}]);
    }

    /// Fails unless what a SQL job has printed for [`QUERIES`] is what DuckDB answers.
    pub async fn check_answers(&self, printed: &str) -> Result<String> {
        let mut check = Command::new(tool("python"));
        output(check.args(["-c", include_str!("check.py"), QUERIES]).arg(&self.0), printed).await
    }
}

fn tool(name: &str) -> PathBuf {
    paths::cache().join("tpch/bin").join(name)
}
