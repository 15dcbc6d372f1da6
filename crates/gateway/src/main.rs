//! The program of the gateway's pod.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Parser;
use tidepool_gateway::{Keys, Options, Secrets, archive, metastore};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Serve a cluster's Spark Connect address, its UI and its archive
#[derive(Parser)]
struct Args {
    /// The address for its ports: 15002 for Connect, 8080 for the UI, 9407 for the operator and 9408 for the archive
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    listen: IpAddr,
    /// Relay Spark Connect to this server
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<String>,
    /// Serve the pages of this master
    #[arg(long, value_name = "HOST:PORT")]
    master: Option<String>,
    /// Serve the pages of finished applications from this history server
    #[arg(long, value_name = "HOST:PORT")]
    history_server: Option<String>,
    #[command(flatten)]
    secrets: Secrets,
    /// A folder with the Cluster's generated keys. Without it, every port is open
    #[arg(long, value_name = "DIR", requires = "operator_digest")]
    keys: Option<PathBuf>,
    /// A file with the digest of the operator's key
    #[arg(long, value_name = "FILE", requires = "keys")]
    operator_digest: Option<PathBuf>,
    /// Show the UI to callers who have no token
    #[arg(long)]
    no_login: bool,
    #[command(flatten)]
    archive: Option<archive::Options>,
    #[command(flatten)]
    metastore: metastore::Options,
    /// Let drivers wake the master on this port
    #[arg(long, value_name = "PORT")]
    wake_port: Option<u16>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Args {
        listen,
        server,
        master,
        history_server,
        secrets,
        keys,
        operator_digest,
        no_login,
        archive,
        metastore,
        wake_port,
    } = Args::parse();
    let keys = keys.zip(operator_digest).map(|(folder, digest)| Keys::read(&folder, digest)).transpose()?;
    tidepool_common::logging::init()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let stop_on_drop = stop.clone().drop_guard();
    tokio::spawn(async move {
        terminate.recv().await;
        drop(stop_on_drop);
    });
    let options = Options {
        listen,
        server,
        master,
        history_server,
        secrets,
        keys,
        no_login,
        archive,
        metastore,
        wake_port,
    };
    tidepool_gateway::serve(options, stop).await
}
