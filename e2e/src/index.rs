//! A Python package index inside the sandbox. It has `greeting` 1.0 and 2.0, and whatever `make` has put into the cache's `wheels`.

use std::process::Stdio;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::sandbox::NODE_IP;
use crate::{paths, wait};

const PORT: u16 = 8350;

/// Dropping it stops the index.
pub struct Index {
    _server: Child,
}

impl Index {
    pub async fn start() -> Result<Self> {
        let server = Command::new("/usr/bin/python3")
            .args(["-c", include_str!("index.py"), NODE_IP, &PORT.to_string()])
            .arg(paths::cache().join("wheels"))
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        wait::until("the index to listen", 60, async || {
            Ok(TcpStream::connect((NODE_IP, PORT)).await.is_ok())
        })
        .await?;
        Ok(Self { _server: server })
    }

    /// The same, which also mounts a claim at a path.
    pub fn pod_template_with_claim((claim, path): (&str, &str)) -> Value {
        let mut template = Self::pod_template();
        template["spec"]["volumes"] = json!([{"name": claim, "persistentVolumeClaim": {"claimName": claim}}]);
        template["spec"]["containers"][0]["volumeMounts"] = json!([{"name": claim, "mountPath": path}]);
        template
    }

    /// A Cluster's `podTemplate` that points uv at it.
    pub fn pod_template() -> Value {
        let index = json!({"name": "UV_DEFAULT_INDEX", "value": format!("http://{NODE_IP}:{PORT}/simple")});
        json!({"spec": {"containers": [{"name": "spark", "env": [index]}]}})
    }
}
