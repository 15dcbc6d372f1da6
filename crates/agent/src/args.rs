//! The agent's flags, and its life from start to end.

use std::net::SocketAddr;
use std::path::PathBuf;

use futures::future::OptionFuture;
use tidepool_wire::ports::CONTROL_PORT;
use tokio::signal::unix::{SignalKind, signal};

use crate::probe::helper;
use crate::server::{self, Agent};
use crate::{class_data, ship};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /metrics
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9405")]
    listen: SocketAddr,
    /// The port on 127.0.0.1 for logs and profiles
    #[arg(long, value_name = "PORT", env = "TIDEPOOL_CONTROL_PORT", default_value_t = CONTROL_PORT)]
    control_port: u16,
    /// The worker's work directory, which holds the executors' output
    #[arg(long, value_name = "DIR", env = "SPARK_WORKER_DIR")]
    work_dir: Option<PathBuf>,
    /// The kubelet's podPidsLimit, which cannot be seen from inside a pod
    #[arg(long, value_name = "N", env = "TIDEPOOL_POD_PIDS_LIMIT", value_parser = clap::value_parser!(u64).range(1..))]
    pod_pids_limit: Option<u64>,
    /// End once this file exists, so that a job's pod can complete
    #[arg(long, value_name = "FILE", env = "TIDEPOOL_UNTIL")]
    until: Option<PathBuf>,
    #[command(flatten)]
    class_data: class_data::Options,
    /// The jar that is loaded into JVMs to time methods and read buffer pools. Without that file, nothing is
    #[arg(long, value_name = "FILE", env = "TIDEPOOL_PROBE", default_value = helper::JAR)]
    probe: PathBuf,
    #[command(flatten)]
    shipping: ship::Options,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        tidepool_common::logging::init()?;
        let mut terminate = signal(SignalKind::terminate())?;
        let job = async |file: &PathBuf| {
            while !file.exists() {
                tokio::time::sleep(std::time::Duration::from_millis(250)).await;
            }
        };
        self.class_data.start(self.listen.ip());
        let shipping = self.shipping.start(self.work_dir.clone())?;
        let has_unshipped_output = shipping.as_ref().map(|shipping| shipping.has_unshipped_output.clone());
        let agent = Agent::new(server::Options {
            control_port: self.control_port,
            work_dir: self.work_dir,
            pod_pids_limit: self.pod_pids_limit,
            probe_jar: self.probe,
            has_unshipped_output: has_unshipped_output.unwrap_or_default(),
        });
        let outcome = tokio::select! {
            Some(()) = OptionFuture::from(self.until.as_ref().map(job)) => Ok(()),
            Some(()) = OptionFuture::from(shipping.as_ref().map(ship::Shipping::ended)) => Ok(()),
            served = agent.serve(self.listen) => served,
            // A recording that is under way ends by itself.
            _ = terminate.recv() => Ok(()),
        };
        if let Some(shipping) = shipping {
            shipping.hand_over().await;
        }
        outcome
    }
}
