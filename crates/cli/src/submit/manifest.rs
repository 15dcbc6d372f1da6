//! The Application that a command line amounts to.

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;
use tidepool_api::application::settings::{self, JARS, PACKAGES, PY_FILES};
use tidepool_api::application::{
    self, Application, ApplicationSpec, Driver, Restart, Session, ValidApplication, spark_mebibytes,
};
use tidepool_api::field::duration;
use tidepool_api::spark_conf::{CORES_MAX, EXECUTOR_CORES, SparkConf, items};
use tidepool_api::{cluster, labels, names};

use super::files::{Collector, Files};
use super::secrets::Secrets;
use super::{Args, DEFAULT_TTL, paths, pod_template, python, spelling};

/// With either of these, Spark's own spark-submit returns once the job is accepted.
const WAITS: [&str; 2] =
    ["spark.kubernetes.submission.waitAppCompletion", "spark.yarn.submit.waitAppCompletion"];
/// A name may have 63 characters, and a suffix takes seven.
const LONGEST_STEM: usize = 56;

pub struct Manifest {
    pub application: Application,
    /// With its files and its secrets, and of the same name.
    pub secret: Option<Secret>,
    pub files: Files,
}

/// A manifest, and what else its command line has said.
pub struct Reading {
    pub manifest: Manifest,
    pub warnings: Vec<String>,
    pub asks_not_to_wait: bool,
}

pub fn read(args: &Args) -> Result<Reading> {
    args.spark.refuse_unsupported()?;
    let mut conf = args.spark.settings()?;
    let (namespace, cluster) = destination(args, conf.remove("spark.master"))?;
    let (main, arguments) = args.program.split_first().context("name the program, after the options")?;
    let waits = Vec::from_iter(WAITS.iter().filter_map(|key| conf.remove(*key)));

    let mut collector = Collector::default();
    let main = collector.add_program(main)?;
    settings::merge_yarns_lists(&mut conf);
    collector.add_lists(&mut conf)?;
    paths::follow_files(&mut conf, &collector.files);
    let mut warnings = spelling::warnings(&conf);
    if main.ends_with(".py") {
        warnings.extend(paths::adopt_python(&mut conf));
    }

    let stem = main.rsplit('/').next().and_then(|file| file.split(['.', '?']).next()).unwrap_or_default();
    let title = conf.get("spark.app.name").map_or(stem, String::as_str);
    let name = if args.dry_run { plain_name(title) } else { unique_name(&plain_name(title)) };
    let python = python::read(args.requirements.as_deref(), &main, &collector.files)?;
    let spec = ApplicationSpec { cluster, main, python, arguments: arguments.into(), ..spec(args, conf)? };
    let mut application = Application::new(&name, spec);
    application.metadata.namespace = namespace;
    // A setting that is refused is named with its own value.
    ValidApplication::try_from(&application)?;
    check_limits(&application)?;
    warnings.extend(settings::warning(&application.spec.spark_conf));

    let mut secrets = Secrets::default();
    secrets.take_from(&mut application.spec);
    if args.dry_run && !secrets.0.is_empty() {
        warnings.push("the Secret has what looks like a password: seal it, or keep it out of Git".into());
    }
    if collector.files.need_upload() {
        let which = if args.dry_run { "true".into() } else { serde_json::to_string(&collector.files)? };
        application.annotations_mut().insert(names::UPLOAD.into(), which);
    }
    Ok(Reading {
        manifest: with_files(application, collector.files, secrets)?,
        warnings,
        asks_not_to_wait: waits.iter().any(|value| value.eq_ignore_ascii_case("false")),
    })
}

/// The namespace, if one is named, and the Cluster.
fn destination(args: &Args, master: Option<String>) -> Result<(Option<String>, String)> {
    if let Some(cluster) = &args.cluster {
        return Ok((args.scope.namespace.clone(), crate::target::bare(cluster).to_owned()));
    }
    let master = master
        .or(std::env::var("MASTER").ok())
        .context("name the cluster, with --cluster NAME or --master tidepool://NAMESPACE/NAME")?;
    let parts =
        master.strip_prefix("tidepool://").and_then(|rest| rest.trim_end_matches('/').split_once('/'));
    let (namespace, cluster) =
        parts.with_context(|| format!("--master {master:?} is not tidepool://NAMESPACE/NAME"))?;
    Ok((Some(namespace.into()), cluster.into()))
}

/// All but the cluster, the program and its files. One for Git has nothing that depends on who made it, or when.
fn spec(args: &Args, mut conf: SparkConf) -> Result<ApplicationSpec> {
    let driver = driver(args, &mut conf)?;
    let mut list = |key: &str| items(&conf.remove(key).unwrap_or_default()).map(String::from).collect();
    let label = |text: &String| {
        let (key, value) =
            text.split_once('=').with_context(|| format!("--label {text:?} is not KEY=VALUE"))?;
        Ok((key.into(), value.into()))
    };
    let unless_for_git = |default: Option<String>| default.filter(|_| !args.dry_run);
    Ok(ApplicationSpec {
        main_class: args.spark.class.clone().unwrap_or_default(),
        py_files: list(PY_FILES),
        jars: list(JARS),
        packages: list(PACKAGES),
        spark_conf: conf.into_iter().map(|(key, value)| (key, Value::String(value))).collect(),
        session: if args.shared { Session::Shared } else { Session::Own },
        driver,
        retries: args.retries,
        restart: if args.spark.supervise { Restart::Always } else { Restart::Never },
        timeout: args.timeout.clone(),
        ttl: args.ttl.clone().or(unless_for_git(Some(DEFAULT_TTL.into()))),
        profile: args.profile.then_some(true),
        user: args.user.clone().or(unless_for_git(std::env::var("USER").ok())).unwrap_or_default(),
        pod_labels: args.label.iter().map(label).collect::<Result<_>>()?,
        ..Default::default()
    })
}

fn driver(args: &Args, conf: &mut SparkConf) -> Result<Driver> {
    let mut driver = Driver { image: args.image.clone().unwrap_or_default(), ..Driver::default() };
    if let Some(text) = conf.remove("spark.driver.cores") {
        driver.cores =
            text.parse().with_context(|| format!("--driver-cores {text:?} is not a whole number"))?;
    }
    if let Some(text) = conf.remove("spark.driver.memory") {
        let size = spark_mebibytes(&text)
            .with_context(|| format!("--driver-memory {text:?} is not a size such as 512m or 4g"))?;
        driver.memory = format!("{size}Mi");
    }
    pod_template::apply(args.pod_template.as_deref(), conf, &mut driver)?;
    Ok(driver)
}

/// What the API server would refuse, so that `--dry-run` does too.
fn check_limits(application: &Application) -> Result<()> {
    let is_name =
        |name: &str| labels::is_value(name) && !name.contains(|c| matches!(c, 'A'..='Z' | '_' | '.'));
    if let Some(namespace) = application.namespace() {
        ensure!(is_name(&namespace), "{namespace:?} is not a namespace's name");
    }
    let spec = &application.spec;
    let name = &spec.cluster;
    ensure!(
        is_name(name)
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.len() <= cluster::LONGEST_NAME,
        "{name:?} is not a Cluster's name: `tidepool status -A` lists them"
    );
    for key in ["spark.executor.instances", EXECUTOR_CORES, CORES_MAX] {
        if let Some(Value::String(text)) = spec.spark_conf.get(key) {
            ensure!(text.trim().parse::<u32>().is_ok(), "{key} is {text:?}, and not a whole number");
        }
    }
    for (flag, text) in [("--timeout", &spec.timeout), ("--ttl", &spec.ttl)] {
        text.as_ref().map(|text| duration(flag, text)).transpose()?;
    }
    ensure!((1..=1024).contains(&spec.driver.cores), "--driver-cores must be from 1 to 1024");
    ensure!(spec.retries <= 1000, "--retries may be 1000 at most: for no limit, use --supervise");
    ensure!(spec.user.chars().count() <= 100, "--user may have 100 characters");
    ensure!(spec.main.chars().count() <= 2048, "the program's address may have 2048 characters");
    Ok(())
}

fn with_files(application: Application, files: Files, secrets: Secrets) -> Result<Manifest> {
    let mut data = files.contents()?;
    data.extend(secrets.0.into_iter().map(|(key, value)| (key, ByteString(value.into()))));
    let secret = (!data.is_empty()).then(|| Secret { data: Some(data), ..Default::default() });
    Ok(Manifest::new(application, secret, files))
}

impl Manifest {
    /// The data of `secret` becomes the Application's own Secret.
    pub fn new(mut application: Application, secret: Option<Secret>, files: Files) -> Self {
        let secret = secret.map(|Secret { data, .. }| {
            let mut own = Secret { data, immutable: Some(true), ..Default::default() };
            own.metadata.name = application.metadata.name.clone();
            own.metadata.namespace = application.namespace();
            own
        });
        if secret.is_some() {
            application.spec.files =
                Some(application::Files { config_map: None, secret: Some(application.name_any()) });
        }
        Self { application, secret, files }
    }
}

fn plain_name(title: &str) -> String {
    let words: Vec<_> =
        title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem: String = words.join("-").to_ascii_lowercase().chars().take(50).collect();
    if stem.is_empty() { "job".into() } else { stem.trim_end_matches('-').into() }
}

pub fn unique_name(stem: &str) -> String {
    let stem: String = stem.chars().take(LONGEST_STEM).collect();
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
    format!("{}-{suffix}", stem.trim_end_matches(['-', '.']))
}
