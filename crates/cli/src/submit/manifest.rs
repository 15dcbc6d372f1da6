//! The Application that a command line amounts to.

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_api::application::{
    self, Application, ApplicationSpec, Driver, Restart, ValidApplication, spark_mebibytes,
};
use tidepool_api::field::duration;
use tidepool_api::names;

use super::Args;
use super::files::Files;
use super::secrets::Secrets;

/// Spark's own Kubernetes mode has this setting, and a scheduler has no other way to pass a variable.
const DRIVER_ENV: &str = "spark.kubernetes.driverEnv.";

pub struct Manifest {
    pub application: Application,
    /// With its files and its secrets, and of the same name.
    pub secret: Option<Secret>,
    pub files: Files,
}

impl Manifest {
    pub fn of(args: &Args) -> Result<Self> {
        let mut conf = args.spark.settings()?;
        let mut files = Files::default();
        let (namespace, cluster) = match (&args.cluster, conf.remove("spark.master")) {
            (Some(cluster), _) => (args.scope.namespace.clone(), crate::target::bare(cluster).to_owned()),
            (None, master) => {
                let master = master
                    .context("name the cluster, with --cluster NAME or --master tidepool://NAMESPACE/NAME")?;
                let parts = master
                    .strip_prefix("tidepool://")
                    .and_then(|rest| rest.trim_end_matches('/').split_once('/'));
                let (namespace, cluster) =
                    parts.with_context(|| format!("--master {master:?} is not tidepool://NAMESPACE/NAME"))?;
                (Some(namespace.into()), cluster.into())
            }
        };
        let (main, arguments) = args.program.split_first().context("name the program")?;
        let main = files.add(main)?;
        let mut list = |key: &str| -> Vec<String> {
            let text = conf.remove(key).unwrap_or_default();
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
        };
        let packages = list("spark.jars.packages");
        let mut shipped = |key| list(key).iter().map(|item| files.add(item)).collect::<Result<Vec<_>>>();
        let py_files = shipped("spark.submit.pyFiles")?;
        let jars = shipped("spark.jars")?;
        for (key, list) in
            [("spark.files", shipped("spark.files")?), ("spark.archives", shipped("spark.archives")?)]
        {
            if !list.is_empty() {
                conf.insert(key.into(), list.join(","));
            }
        }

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
        let stem = main.rsplit('/').next().and_then(|file| file.split(['.', '?']).next()).unwrap_or_default();
        let name = unique_name(conf.get("spark.app.name").map_or(stem, String::as_str));
        let mut secrets = Secrets::default();
        let variables = conf.extract_if(.., |key, _| key.starts_with(DRIVER_ENV));
        let env: Vec<_> =
            variables.map(|(key, value)| secrets.variable(&name, &key[DRIVER_ENV.len()..], value)).collect();
        if !env.is_empty() {
            driver.pod_template = json!({"spec": {"containers": [{"name": names::CONTAINER, "env": env}]}});
        }
        for (flag, text) in [("--timeout", args.timeout.as_ref()), ("--ttl", Some(&args.ttl))] {
            text.map(|text| duration(flag, text)).transpose()?;
        }
        ensure!(
            !cluster.contains(['/', ':']),
            "{cluster:?} is not a Cluster's name: `tidepool status -A` lists them"
        );

        let label = |text: &String| {
            let (key, value) =
                text.split_once('=').with_context(|| format!("--label {text:?} is not KEY=VALUE"))?;
            Ok((key.into(), value.into()))
        };
        let spec = ApplicationSpec {
            cluster,
            main,
            main_class: args.spark.class.clone().unwrap_or_default(),
            arguments: arguments.into(),
            py_files,
            jars,
            packages,
            spark_conf: conf.into_iter().map(|(key, value)| (key, Value::String(value))).collect(),
            driver,
            retries: args.retries,
            restart: if args.spark.supervise { Restart::Always } else { Restart::Never },
            timeout: args.timeout.clone(),
            ttl: Some(args.ttl.clone()),
            profile: args.profile.then_some(true),
            user: args.user.clone().unwrap_or_default(),
            pod_labels: args.label.iter().map(label).collect::<Result<_>>()?,
            ..Default::default()
        };
        let mut application = Application::new(&name, spec);
        application.metadata.namespace = namespace;
        // A setting that is refused is named with its own value.
        ValidApplication::try_from(&application)?;
        secrets.take_from(&mut application.spec);
        let mut data = files.contents()?;
        data.extend(secrets.0.into_iter().map(|(key, value)| (key, ByteString(value.into()))));
        let secret = (!data.is_empty()).then(|| Secret {
            metadata: application.metadata.clone(),
            data: Some(data),
            immutable: Some(true),
            ..Default::default()
        });
        application.spec.files =
            secret.as_ref().map(|_| application::Files { config_map: None, secret: Some(name) });
        if files.need_upload() {
            application.annotations_mut().insert(names::UPLOAD.into(), "true".into());
        }
        Ok(Self { application, secret, files })
    }

    pub fn yaml(&self) -> Result<String> {
        let secret = self.secret.as_ref().map(tidepool_common::yaml::to_string).transpose()?;
        Ok(secret.map(|text| text + "---\n").unwrap_or_default()
            + &tidepool_common::yaml::to_string(&self.application)?)
    }
}

fn unique_name(title: &str) -> String {
    let words: Vec<_> =
        title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem: String = words.join("-").to_ascii_lowercase().chars().take(50).collect();
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
    format!("{}-{suffix}", if stem.is_empty() { "job" } else { stem.trim_end_matches('-') })
}
