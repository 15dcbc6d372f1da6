//! The verbs that people run, with a file or a folder for each.

mod cancel;
mod completions;
mod connect;
mod crds;
mod list;
mod logs;
mod profile;
mod rerun;
mod restart;
mod simulate;
mod status;
mod submit;
mod top;
mod ui;
mod usage;

// What the verbs share.
mod agents;
mod application;
mod archive;
mod flags;
mod forward;
mod output;
mod scope;
mod target;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Run a job and wait for it, with spark-submit's options
    Submit(Box<submit::Args>),
    /// List Applications, and the finished runs that only the archive has
    List(list::Args),
    /// Stop an Application for good, and keep its status and its output
    Cancel(cancel::Args),
    /// Run an Application again, or run a schedule now or for a past time
    Rerun(rerun::Args),
    /// Explain why applications wait and why workers stay
    Status(status::Args),
    /// Show what queues, clusters, applications or users have requested, and how much of it stood idle
    Usage(usage::Args),
    /// Forward a port to a cluster's UI, and print its address
    Ui(forward::Args),
    /// Forward a port to a cluster's Spark Connect, and print its address
    Connect(forward::Args),
    /// Replace a cluster's pods as an update would, so that they read their Secrets and ConfigMaps again
    Restart(restart::Args),
    /// Replay a cluster's past or a trace of jobs, and compare the cost and delay of settings or of autoscalers
    Simulate(simulate::Args),
    /// Print a shell's completion script, as in: source <(tidepool completions bash)
    #[command(alias = "completion")]
    Completions { shell: clap_complete::Shell },
    /// Show CPU, memory, GC and threads of every JVM of a cluster or an application
    Top(top::Args),
    /// Print the output of an application's driver and executors
    Logs(logs::Args),
    /// Draw a flame graph of an application, time methods and count their arguments, or dump threads or buffer pools
    Profile(profile::Args),
}

impl Verb {
    /// `program` is the whole command line's definition, from which completions are made.
    pub async fn run(self, program: fn() -> clap::Command) -> anyhow::Result<()> {
        match self {
            Self::Crds(args) => crds::run(args),
            Self::Submit(args) => args.run().await,
            Self::List(args) => args.run().await,
            Self::Cancel(args) => args.run().await,
            Self::Rerun(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Restart(args) => args.run().await,
            Self::Usage(args) => args.run().await,
            Self::Simulate(args) => args.run().await,
            Self::Completions { shell } => completions::run(shell, program()),
            Self::Top(args) => args.run().await,
            Self::Logs(args) => args.run().await,
            Self::Profile(args) => args.run().await,
            Self::Ui(args) => ui::run(args).await,
            Self::Connect(args) => connect::run(args).await,
        }
    }
}
