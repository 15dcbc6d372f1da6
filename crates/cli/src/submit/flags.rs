//! spark-submit's flags, and the Spark settings that they amount to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tidepool_api::spark_conf::SparkConf;

use super::files::LocalFile;
use crate::flags::spark_memory;

/// Where they are not explained, they mean what they mean to spark-submit.
#[derive(clap::Args)]
#[command(next_help_heading = "spark-submit's options", about = None, long_about = None)]
pub struct Flags {
    /// tidepool://NAMESPACE/NAME
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// Either way the driver gets a pod of its own, and this command waits for it
    #[arg(long, value_parser = ["client", "cluster"])]
    deploy_mode: Option<String>,
    /// The main class, for a jar whose manifest names none
    #[arg(long)]
    pub class: Option<String>,
    /// The Application is named after it
    #[arg(long, allow_hyphen_values = true)]
    name: Option<String>,
    /// A Spark setting
    #[arg(short, long, value_name = "KEY=VALUE")]
    conf: Vec<String>,
    /// Spark settings, in UTF-8
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// Further settings, over those
    #[arg(long, value_name = "FILE")]
    extra_properties_file: Vec<PathBuf>,
    #[arg(long)]
    jars: Option<String>,
    #[arg(long)]
    py_files: Option<String>,
    #[arg(long)]
    files: Option<String>,
    #[arg(long)]
    archives: Option<String>,
    #[arg(long)]
    packages: Option<String>,
    #[arg(long)]
    exclude_packages: Option<String>,
    #[arg(long)]
    repositories: Option<String>,
    #[arg(long)]
    driver_cores: Option<String>,
    #[arg(long, value_name = "SIZE", value_parser = spark_memory)]
    driver_memory: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    driver_java_options: Option<String>,
    #[arg(long)]
    driver_library_path: Option<String>,
    #[arg(long)]
    driver_class_path: Option<String>,
    #[arg(long, hide = true)]
    driver_default_class_path: Option<String>,
    #[arg(long)]
    executor_cores: Option<String>,
    #[arg(long, value_name = "SIZE", value_parser = spark_memory)]
    executor_memory: Option<String>,
    /// The most executors that it gets
    #[arg(long)]
    num_executors: Option<String>,
    #[arg(long)]
    total_executor_cores: Option<String>,
    /// Ignored, as on any standalone cluster: the Cluster's spec.queue decides
    #[arg(long)]
    queue: Option<String>,
    /// Print the Application too
    #[arg(short, long)]
    pub verbose: bool,
    /// Read this machine's spark-defaults.conf first, from SPARK_CONF_DIR or SPARK_HOME
    #[arg(long)]
    load_spark_defaults: bool,
    /// Start the driver again after any end, as `restart: Always` does
    #[arg(long, conflicts_with = "retries")]
    pub supervise: bool,
    #[arg(long, hide = true, alias = "principal")]
    keytab: Option<String>,
    #[arg(long, hide = true)]
    proxy_user: Option<String>,
    #[arg(long, hide = true)]
    kill: Option<String>,
    #[arg(long, hide = true)]
    status: Option<String>,
    #[arg(long, hide = true)]
    remote: Option<String>,
    #[arg(long, hide = true)]
    usage_error: bool,
}

impl Flags {
    pub fn refuse_unsupported(&self) -> Result<()> {
        let refusals = [
            (
                self.keytab.is_some(),
                "--keytab and --principal are not supported, since a standalone cluster has no Kerberos: instead, mount \
                 the keytab from a Secret with the Cluster's spec.podTemplate, and log in from the job",
            ),
            (
                self.proxy_user.is_some(),
                "--proxy-user is not supported: instead, name Hadoop's user with --conf \
                 spark.kubernetes.driverEnv.HADOOP_USER_NAME=NAME, or say whose job it is with --user",
            ),
            (self.kill.is_some(), "--kill is not supported: use `tidepool cancel NAME` instead"),
            (self.status.is_some(), "--status is not supported: use `tidepool status NAME` instead"),
            (
                self.remote.is_some(),
                "--remote is not supported: instead, run the program itself with SPARK_REMOTE, since it is only a client",
            ),
            (self.usage_error, "--usage-error is for Spark's own scripts: use --help instead"),
        ];
        match refusals.into_iter().find(|(is_given, _)| *is_given) {
            Some((_, refusal)) => bail!(refusal),
            None => Ok(()),
        }
    }

    /// A flag goes before `--conf`, and that before the files.
    pub fn settings(&self) -> Result<SparkConf> {
        let mut settings = SparkConf::new();
        if let Some(path) = defaults_file().filter(|_| self.load_spark_defaults) {
            read_into(&mut settings, &path).context("--load-spark-defaults")?;
        }
        if let Some(path) = &self.properties_file {
            read_into(&mut settings, path).context("--properties-file")?;
        }
        for path in &self.extra_properties_file {
            read_into(&mut settings, path).context("--extra-properties-file")?;
        }
        for setting in &self.conf {
            let (key, value) = setting
                .split_once('=')
                .with_context(|| format!("--conf {setting:?} has no value: write KEY=VALUE"))?;
            settings.insert(key.into(), value.into());
        }
        let flags = [
            ("spark.master", &self.master),
            ("spark.app.name", &self.name),
            ("spark.jars", &self.jars),
            ("spark.submit.pyFiles", &self.py_files),
            ("spark.files", &self.files),
            ("spark.archives", &self.archives),
            ("spark.jars.packages", &self.packages),
            ("spark.jars.excludes", &self.exclude_packages),
            ("spark.jars.repositories", &self.repositories),
            ("spark.driver.cores", &self.driver_cores),
            ("spark.driver.memory", &self.driver_memory),
            ("spark.driver.extraJavaOptions", &self.driver_java_options),
            ("spark.driver.extraLibraryPath", &self.driver_library_path),
            ("spark.driver.extraClassPath", &self.driver_class_path),
            ("spark.driver.defaultExtraClassPath", &self.driver_default_class_path),
            ("spark.yarn.queue", &self.queue),
            ("spark.executor.cores", &self.executor_cores),
            ("spark.executor.memory", &self.executor_memory),
            ("spark.executor.instances", &self.num_executors),
            ("spark.cores.max", &self.total_executor_cores),
        ];
        settings.extend(flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?))));
        settings.remove("spark.submit.deployMode");
        Ok(settings)
    }
}

fn defaults_file() -> Option<PathBuf> {
    let folder = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let conf = folder("SPARK_CONF_DIR").or_else(|| Some(folder("SPARK_HOME")?.join("conf")))?;
    Some(conf.join("spark-defaults.conf")).filter(|file| file.exists())
}

fn read_into(settings: &mut SparkConf, path: &Path) -> Result<()> {
    let file = std::fs::File::open(LocalFile::at(path)?.path)?;
    java_properties::PropertiesIter::new_with_encoding(file, encoding_rs::UTF_8)
        .read_into(|key, value| _ = settings.insert(key, value.trim().to_owned()))
        .with_context(|| format!("cannot read {path:?}"))
}
