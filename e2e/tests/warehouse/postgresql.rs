//! A real PostgreSQL on the sandbox's node.

use std::os::unix::fs::chown;
use std::process::Stdio;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidepool_e2e::command::output;
use tidepool_e2e::sandbox::NODE_IP;
use tidepool_e2e::{paths, wait};
use tokio::process::{Child, Command};

/// It refuses to run as root.
const NOBODY: u32 = 65534;
const PORT: &str = "5433";

pub struct PostgreSql {
    server: Child,
    folder: TempDir,
}

/// The cache may be in a folder that only root can enter, so the program keeps the right to read.
fn program(name: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]).arg("--clear-groups");
    command.args([
        "--inh-caps=+dac_read_search",
        "--ambient-caps=+dac_read_search",
        "--securebits=+no_setuid_fixup",
    ]);
    command.arg(paths::cache().join("postgresql/bin").join(name));
    command
}

impl PostgreSql {
    pub const PASSWORD: &str = "a ${b} 'c' &d";

    pub async fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        chown(&folder, Some(NOBODY), Some(NOBODY))?;
        std::fs::write(folder.path().join("password"), Self::PASSWORD)?;
        std::fs::write(folder.path().join("access"), "host all all all scram-sha-256\n")?;
        let arguments =
            ["--pgdata=data", "--username=spark", "--pwfile=password", "--encoding=UTF8", "--no-sync"];
        output(program("initdb").args(arguments).current_dir(&folder), "").await?;
        let server = program("postgres")
            .args(["-D", "data", "-k", "", "-h", NODE_IP, "-p", PORT, "-c", "hba_file=access"])
            .current_dir(&folder)
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let is_ready =
            async || output(program("pg_isready").args(["-h", NODE_IP, "-p", PORT]), "").await.map(|_| true);
        wait::until("PostgreSQL to start", 60, is_ready).await?;
        Ok(Self { server, folder })
    }

    pub async fn stop(&mut self) -> Result<()> {
        let mut stop = program("pg_ctl");
        stop.args(["stop", "--pgdata=data", "--mode=immediate", "--no-wait"]).current_dir(&self.folder);
        output(&mut stop, "").await?;
        Ok(self.server.wait().await.map(drop)?)
    }

    /// The Secret `catalog`.
    pub fn secret(password: &str) -> Value {
        let data = json!({"host": NODE_IP, "port": PORT, "dbname": "postgres", "username": "spark", "password": password});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "catalog"}, "stringData": data})
    }

    /// What a Cluster's spec says to use it.
    pub fn in_spec() -> Value {
        json!({"warehouse": {"metastore": {"databaseSecretRef": {"name": "catalog"}}}})
    }
}
