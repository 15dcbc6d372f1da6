//! spark-submit's arguments. The kubelet puts the values of the job's Secret into them, so the pod's spec shows none.

use k8s_openapi::api::core::v1::EnvVar;
use tidepool_api::application::{ValidApplication, secret_reference};
use tidepool_api::cluster::SecretRef;
use tidepool_api::spark_conf::SparkConf;
use tidepool_launcher::plan::SQL_CLASS;
use tidepool_launcher::plan::variable::SECRET_PREFIX;

use super::staging::{Staging, local_path};
use crate::pods::{from_secret, redaction};

#[derive(Default)]
pub struct CommandLine {
    /// The stager's, if that runs, and then the driver's.
    pub arguments: Vec<String>,
    /// How many of them are the stager's.
    pub for_stager: usize,
    /// One for each reference to the Secret.
    pub variables: Vec<EnvVar>,
}

impl CommandLine {
    /// Takes the settings that refer to the Secret out of `conf`, since nothing would fill them in there, and those that
    /// the stager writes.
    pub fn new(application: &ValidApplication, conf: &mut SparkConf, properties_file: &str) -> Self {
        let secret = application.secret.as_deref();
        let staging = Staging::take_from(conf, application, properties_file);
        let mut settings = vec!["--properties-file".to_owned(), properties_file.into()];
        let referring: Vec<_> =
            conf.extract_if(.., |_, value| secret.is_some() && secret_reference::is_in(value)).collect();
        for (key, value) in referring {
            // Its name may not show that it is a secret.
            if let Some(pattern) = conf.get_mut(redaction::SETTING) {
                *pattern = redaction::with_name(pattern, &key);
                // Each of these is also shown as a system property of its own.
                if key.ends_with("JavaOptions") {
                    *pattern = redaction::with_any_key(pattern);
                }
            }
            settings.extend(["--conf".into(), format!("{key}={value}")]);
        }
        let mut line = Self::default();
        if !staging.arguments.is_empty() {
            line.extend(settings.iter().chain(&staging.arguments), secret);
            line.for_stager = line.arguments.len();
        }
        let program = match &application.main_class {
            _ if application.is_sql() => {
                let file = local_path(&staging.main).unwrap_or(&staging.main);
                vec![format!("--class={SQL_CLASS}"), "spark-internal".into(), file.into()]
            }
            Some(class) => vec![format!("--class={class}"), staging.main],
            None => vec![staging.main],
        };
        line.extend(settings.iter().chain(&program).chain(&application.arguments), secret);
        line
    }

    /// The arguments of Python, which runs our client `module`.
    pub fn for_shared_job(job: &ValidApplication, module: &str) -> Self {
        let mut words = Vec::from(["-u", "-m", module].map(String::from));
        words.extend(job.conf.iter().flat_map(|(key, value)| ["--conf".into(), format!("{key}={value}")]));
        words.push(local_path(&job.main).unwrap_or(&job.main).into());
        let mut line = Self::default();
        line.extend(words.iter().chain(&job.arguments), job.secret.as_deref());
        line
    }

    fn extend<'a>(&mut self, words: impl Iterator<Item = &'a String>, secret: Option<&str>) {
        for word in words {
            let argument = secret_reference::for_kubelet(word, secret.is_some(), |key| {
                let name = format!("{SECRET_PREFIX}{}", self.variables.len() + 1);
                let reference = SecretRef { name: secret.unwrap_or_default().into(), key: key.into() };
                self.variables.push(from_secret(&name, reference));
                name
            });
            self.arguments.push(argument);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pods::strings;

    #[test]
    fn a_reference_counts_only_beside_a_secret_and_nothing_else_is_expanded() {
        let mut application = ValidApplication {
            main: "https://${secret:login}@example.com/a.py".into(),
            arguments: vec!["$(HOME)".into()],
            ..ValidApplication::default()
        };
        let mut conf = strings([("spark.a", "$${secret:db}"), ("spark.b", "${env.B}")]);
        let line = CommandLine::new(&application, &mut conf, "f");
        assert_eq!(line.arguments[2..], ["https://$${secret:login}@example.com/a.py", "$$(HOME)"]);
        assert_eq!((conf.len(), line.variables.len()), (2, 0));

        application.secret = Some("job".into());
        let line = CommandLine::new(&application, &mut conf, "f");
        let main = "https://$(TIDEPOOL_SECRET_2)@example.com/a.py";
        assert_eq!(line.arguments[2..], ["--conf", "spark.a=$$$(TIDEPOOL_SECRET_1)", main, "$$(HOME)"]);
        assert_eq!(
            json!(line.variables[0].value_from),
            json!({"secretKeyRef": {"name": "job", "key": "db"}})
        );
        assert_eq!(conf, strings([("spark.b", "${env.B}")]));
    }
}
