//! `tidepool submit`, which is also what runs under the name `spark-submit`.

mod files;
mod flags;
mod follow;
mod manifest;
mod messages;
mod run;
mod secrets;

use anyhow::Result;
use kube::ResourceExt;

use self::manifest::Manifest;
use self::run::Mode;
use super::output::print;
use crate::scope::Scope;

#[derive(clap::Args)]
#[command(args_override_self = true, version)]
pub struct Args {
    /// The Cluster, unless --master names it
    #[arg(long, value_name = "NAME", conflicts_with = "master")]
    cluster: Option<String>,
    /// Print the Application's name and return. It runs on by itself
    #[arg(long)]
    detach: bool,
    /// Print the YAML, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Further attempts after a failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// How long it may take, such as 2h
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// How long after its end the Application is deleted
    #[arg(long, value_name = "TIME", default_value = "24h")]
    ttl: String,
    /// Sample it from start to end, for `tidepool profile NAME`
    #[arg(long)]
    profile: bool,
    /// Who it is for, in `tidepool status` and `tidepool usage`. It is not authenticated
    #[arg(long, value_name = "NAME", env = "USER", hide_env_values = true)]
    user: Option<String>,
    /// A label for its driver's pod and for `tidepool usage`
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// The driver's image [default: the cluster's]
    #[arg(long)]
    image: Option<String>,
    /// Set when the program is run under the name spark-submit
    #[arg(long, hide = true)]
    as_spark_submit: bool,
    #[command(flatten)]
    scope: Scope,
    /// A local file, local:///PATH in the image, or a URL; and then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<String>,
    #[command(flatten)]
    spark: flags::Flags,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let manifest = Manifest::of(&self)?;
        if self.dry_run {
            if manifest.files.need_upload() {
                eprintln!(
                    "warning: its files do not fit a Secret, so only `tidepool submit` itself can run this"
                );
            }
            return print(&manifest.yaml()?).map(drop);
        }
        if self.spark.verbose {
            eprint!("{}", tidepool_common::yaml::to_string(&manifest.application)?);
        }
        let mode = if self.detach {
            Mode::Detach
        } else if self.as_spark_submit {
            Mode::WaitWithHeartbeat
        } else {
            Mode::Wait
        };
        let mut config = self.scope.kubeconfig.config().await?;
        if let Some(namespace) = manifest.application.namespace() {
            config.default_namespace = namespace;
        }
        std::process::exit(run::run(manifest, mode, config).await?)
    }
}
