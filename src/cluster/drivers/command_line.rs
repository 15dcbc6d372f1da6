//! spark-submit's arguments. The kubelet puts the values of the job's Secret into them, so the pod's spec shows none.

use k8s_openapi::api::core::v1::EnvVar;
use tidepool_api::application::ValidApplication;
use tidepool_api::application::secret_reference::{self, Part};
use tidepool_api::cluster::SecretRef;
use tidepool_api::spark_conf::SparkConf;
use tidepool_launcher::plan::CONF_FILE;
use tidepool_launcher::plan::variable::SECRET_PREFIX;

use crate::pods::{from_secret, redaction};

#[derive(Default)]
pub struct CommandLine {
    pub arguments: Vec<String>,
    /// One for each reference to the Secret.
    pub variables: Vec<EnvVar>,
}

impl CommandLine {
    /// Takes the settings that refer to the Secret out of `conf`, since nothing would fill them in there.
    pub fn new(application: &ValidApplication, conf: &mut SparkConf) -> Self {
        let secret = application.secret.as_deref();
        let mut line =
            Self { arguments: vec!["--properties-file".into(), CONF_FILE.into()], ..Self::default() };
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
            line.push("--conf", None);
            line.push(&format!("{key}={value}"), secret);
        }
        for word in application.options.iter().chain([&application.main]).chain(&application.arguments) {
            line.push(word, secret);
        }
        line
    }

    /// Kubernetes puts a variable's value in place of `$(NAME)`, and reads `$$` as `$`.
    fn push(&mut self, word: &str, secret: Option<&str>) {
        let Some(secret) = secret else { return self.arguments.push(word.replace('$', "$$")) };
        let mut argument = String::new();
        for part in secret_reference::parts(word) {
            match part {
                Part::Text(text) => argument += &text.replace('$', "$$"),
                Part::Reference(key) => {
                    let name = format!("{SECRET_PREFIX}{}", self.variables.len() + 1);
                    argument += &format!("$({name})");
                    self.variables
                        .push(from_secret(&name, SecretRef { name: secret.into(), key: key.into() }));
                }
            }
        }
        self.arguments.push(argument);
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
        let line = CommandLine::new(&application, &mut conf);
        assert_eq!(line.arguments[2..], ["https://$${secret:login}@example.com/a.py", "$$(HOME)"]);
        assert_eq!((conf.len(), line.variables.len()), (2, 0));

        application.secret = Some("job".into());
        let line = CommandLine::new(&application, &mut conf);
        let main = "https://$(TIDEPOOL_SECRET_2)@example.com/a.py";
        assert_eq!(line.arguments[2..], ["--conf", "spark.a=$$$(TIDEPOOL_SECRET_1)", main, "$$(HOME)"]);
        assert_eq!(
            json!(line.variables[0].value_from),
            json!({"secretKeyRef": {"name": "job", "key": "db"}})
        );
        assert_eq!(conf, strings([("spark.b", "${env.B}")]));
    }
}
