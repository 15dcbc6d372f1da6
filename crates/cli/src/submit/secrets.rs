//! Takes what looks like a secret out of an Application, which everyone with Kubernetes' `view` role can read.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};
use tidepool_api::application::{ApplicationSpec, secret_reference};
use tidepool_common::secrets;

/// What has been taken out, by its key in the job's Secret.
#[derive(Default)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    /// Leaves references in place of the secrets in settings, arguments and URLs.
    pub fn take_from(&mut self, spec: &mut ApplicationSpec) {
        for (key, value) in &mut spec.spark_conf {
            if let Value::String(value) = value {
                self.take(secrets::in_value(key, value), value);
            }
        }
        let lists = [&mut spec.jars, &mut spec.py_files, &mut spec.packages];
        for address in lists.into_iter().flatten().chain([&mut spec.main]) {
            self.take(secrets::in_address(address), address);
        }
        // The option whose value the next argument may be.
        let mut option = String::new();
        for argument in &mut spec.arguments {
            let is_option = argument.starts_with('-') && !argument.contains('=');
            let previous =
                std::mem::replace(&mut option, if is_option { argument.clone() } else { String::new() });
            self.take(secrets::in_value(&previous, argument), argument);
        }
    }

    /// A variable of the driver's container. `secret` is the name of the job's Secret.
    pub fn variable(&mut self, secret: &str, name: &str, value: String) -> Value {
        if secrets::in_value(name, &value).is_none() {
            // Kubernetes would put a variable's value in place of `$(NAME)`.
            return json!({"name": name, "value": value.replace('$', "$$")});
        }
        json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": self.keep(value)}}})
    }

    fn take(&mut self, secret: Option<Range<usize>>, value: &mut String) {
        // What only looks like a reference must reach the job as it is, which a value in the Secret does.
        let whole = secret_reference::is_in(value).then_some(0..value.len());
        let Some(Range { start, end }) = whole.or(secret) else { return };
        let key = self.keep(value[start..end].into());
        value.replace_range(start..end, &secret_reference::to(&key));
    }

    fn keep(&mut self, value: String) -> String {
        let key = format!(".secret-{}", self.0.len() + 1);
        self.0.insert(key.clone(), value);
        key
    }
}
