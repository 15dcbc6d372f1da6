//! SeaweedFS, which checks signatures as S3 does.

use std::process::Stdio;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::command::run;
use crate::paths;
use crate::sandbox::NODE_IP;

pub struct S3 {
    _server: Child,
    _folder: TempDir,
}

impl S3 {
    pub const KEY: &str = "right";

    /// It may not answer yet.
    pub fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let credentials = json!([{"accessKey": "etl", "secretKey": Self::KEY}]);
        let user = json!({"name": "etl", "credentials": credentials, "actions": ["Admin"]});
        std::fs::write(folder.path().join("s3.json"), json!({"identities": [user]}).to_string())?;
        let server = Command::new(paths::cache().join("seaweedfs/bin/weed"))
            .args(
                "server -dir=. -s3 -s3.config=s3.json -master.volumeSizeLimitMB=64 -volume.max=100"
                    .split(' '),
            )
            .args(["-master.telemetry=false", "-volume.port=8340", &format!("-ip={NODE_IP}")])
            .current_dir(&folder)
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { _server: server, _folder: folder })
    }

    /// The Secret `s3`, with this as its secret key.
    pub fn secret(&self, key: &str) -> Value {
        let endpoint = format!("http://{NODE_IP}:8333");
        let data =
            json!({"AWS_ACCESS_KEY_ID": "etl", "AWS_SECRET_ACCESS_KEY": key, "AWS_ENDPOINT_URL": endpoint});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": data})
    }

    pub async fn request(&self, method: &str, path: &str) -> Result<String> {
        let (user, url) = (format!("etl:{}", Self::KEY), format!("http://{NODE_IP}:8333/{path}"));
        let signed =
            ["--fail", "--silent", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &user];
        run("curl", &[&signed[..], &["--request", method, &url]].concat()).await
    }
}
