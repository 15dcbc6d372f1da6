//! The operator's flags, and how its process starts.

use std::io::IsTerminal;
use std::net::{Ipv6Addr, SocketAddr};

use tidepool_api::units;
use tidepool_client::KubeconfigArgs;
use tracing_subscriber::EnvFilter;

use super::{Options, Reach, operate};
use crate::pods::NEEDS_IPV4;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// How to reach masters and workers
    #[arg(long, value_enum, default_value_t = Reach::Direct)]
    reach: Reach,
    /// Workers granted beyond the nodes' room, so that a node autoscaler sees Pending pods
    #[arg(long, value_name = "N", default_value_t = 32)]
    max_pending: u32,
    /// Look after Clusters in this namespace only; may be repeated [default: all]
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    watch_namespace: Vec<String>,
    /// The Lease to lead on, in the operator's or the kubeconfig's namespace. The Secret NAME-root-key is there too
    #[arg(long, value_name = "NAME", default_value = "tidepool")]
    lease_name: String,
    /// Tidepool's own image, for the agent and the memory pool's Java binding [default: pods get neither]
    #[arg(long, value_name = "IMAGE")]
    agent_image: Option<String>,
    /// The pull policy of that image
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    agent_image_pull_policy: Option<String>,
    /// Give no pod the agent, whatever its Cluster says
    #[arg(long)]
    no_agent: bool,
    /// The device plugin's unit, of which a group's mempool must be a multiple
    #[arg(long, value_name = "SIZE", default_value = "64Mi", value_parser = unit)]
    mempool_unit: i64,
    /// The format of the log; RUST_LOG sets its level
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn unit(text: &str) -> Result<i64, String> {
    let bytes = units::size(text).map_err(|error| error.to_string())?;
    let whole = bytes > 0 && bytes % (2 << 20) == 0;
    whole.then_some(bytes).ok_or_else(|| "a unit is a whole number of 2Mi pages, such as 64Mi".into())
}

pub async fn run(mut args: Args) -> anyhow::Result<()> {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,tidepool=info,kube_client=off".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match args.log_format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
    // Each cluster has a connection to its master, and the usual soft limit is 1,024.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: files.maximum, ..files };
    if let Err(error) = rustix::process::setrlimit(rustix::process::Resource::Nofile, raised) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }

    // The chart sets this. Its probes could not even reach us.
    if std::env::var("TIDEPOOL_POD_IP").is_ok_and(|ip| ip.parse::<Ipv6Addr>().is_ok()) {
        anyhow::bail!("the operator's pod {NEEDS_IPV4}");
    }
    if args.agent_image.is_none() {
        tracing::warn!(
            "without --agent-image, pods get neither the agent nor the memory pool's Java binding"
        );
    }
    let mut config = args.kubeconfig.config().await?;
    // The client would repeat a delete long after the reading behind it. Rounds decide afresh instead.
    config.default_retry = false;
    args.watch_namespace.sort();
    args.watch_namespace.dedup();
    let options = Options {
        listen: args.listen,
        reach: args.reach,
        max_pending: args.max_pending,
        namespaces: args.watch_namespace,
        namespace: config.default_namespace.clone(),
        root_key_secret: format!("{}-root-key", args.lease_name),
        lease_name: args.lease_name,
        image: args.agent_image,
        image_pull_policy: args.agent_image_pull_policy,
        agent: !args.no_agent,
        mempool_unit: args.mempool_unit,
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, "starting");
    operate(config.try_into()?, options).await
}
