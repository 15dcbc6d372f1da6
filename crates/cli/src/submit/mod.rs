//! `tidepool submit`, which is also what runs under the name `spark-submit`.

mod files;
mod flags;
mod follow;
mod for_git;
mod installation;
mod manifest;
mod messages;
mod paths;
mod pod_template;
mod python;
mod run;
mod secrets;
mod spelling;
mod upload;

use std::path::PathBuf;

use anyhow::Result;

pub(crate) use self::files::Files;
use self::manifest::Reading;
pub(crate) use self::manifest::{Manifest, unique_name};
pub(crate) use self::run::{Mode, run_and_exit};
use super::output::print;
use crate::scope::Scope;

pub(crate) const DEFAULT_TTL: &str = "24h";

#[derive(clap::Args)]
#[command(args_override_self = true, version)]
pub struct Args {
    /// The Cluster, unless --master names it
    #[arg(long, value_name = "NAME", conflicts_with = "master")]
    cluster: Option<String>,
    /// Print the Application's name and return. It runs on by itself
    #[arg(long)]
    detach: bool,
    /// Print a manifest that is fit for Git, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Further attempts after a failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// How long it may take, such as 2h
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// How long after its end the Application is deleted [default: 24h]
    #[arg(long, value_name = "TIME")]
    ttl: Option<String>,
    /// Run it on the cluster's Connect server, so that it starts no JVM. For Python and SQL
    #[arg(long)]
    shared: bool,
    /// Sample it from start to end, for `tidepool profile NAME`
    #[arg(long)]
    profile: bool,
    /// Who it is for, in `tidepool status` and `tidepool usage`. It is not authenticated [default: $USER]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A label for its driver's pod and for `tidepool usage`
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// The driver's image [default: the cluster's]
    #[arg(long)]
    image: Option<String>,
    /// A Pod or a pod template for the driver, in YAML
    #[arg(long, value_name = "FILE")]
    pod_template: Option<PathBuf>,
    /// Python packages for the driver and the executors, as in a requirements.txt
    #[arg(long, value_name = "FILE")]
    requirements: Option<PathBuf>,
    /// Set when the program is run under the name spark-submit
    #[arg(long, hide = true)]
    as_spark_submit: bool,
    #[command(flatten)]
    scope: Scope,
    /// A local file, local:///PATH in the image, or a URL; and then its own arguments. For SQL, those are NAME=VALUE
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    program: Vec<String>,
    #[command(flatten)]
    spark: flags::Flags,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let Reading { manifest, warnings, asks_not_to_wait } = manifest::read(&self)?;
        for warning in warnings {
            eprintln!("warning: {warning}");
        }
        if self.dry_run {
            if manifest.files.need_upload() {
                eprintln!(
                    "warning: its files do not fit a Secret, so only `tidepool submit` itself can run this. For Git, \
                     put them into the image or a bucket"
                );
            }
            return print(&for_git::yaml(&manifest)?).map(drop);
        }
        if self.spark.verbose {
            eprint!("{}", tidepool_common::yaml::to_string(&manifest.application)?);
        }
        let mode = if self.detach || asks_not_to_wait {
            Mode::Detach
        } else if self.as_spark_submit {
            Mode::WaitWithHeartbeat
        } else {
            Mode::Wait
        };
        run_and_exit(manifest, mode, &self.scope).await
    }
}
