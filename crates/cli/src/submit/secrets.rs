//! Takes what looks like a secret out of an Application, which everyone with Kubernetes' `view` role can read.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;
use tidepool_api::application::{ApplicationSpec, secret_reference};
use tidepool_api::spark_conf;
use tidepool_common::secrets;

/// What has been taken out, by its key in the job's Secret.
#[derive(Default)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    /// Leaves references in place of the secrets in settings, arguments and URLs.
    pub fn take_from(&mut self, spec: &mut ApplicationSpec) {
        for (key, value) in &mut spec.spark_conf {
            if let Value::String(value) = value {
                self.take_from_setting(key, value);
            }
        }
        let lists = [&mut spec.jars, &mut spec.py_files, &mut spec.packages];
        for address in lists.into_iter().flatten().chain([&mut spec.main]) {
            self.take(secrets::in_address(address), address);
        }
        let found = secrets::in_arguments(spec.arguments.iter().map(String::as_str));
        for (argument, secret) in spec.arguments.iter_mut().zip(found) {
            self.take(secret, argument);
        }
    }

    /// A secret reaches to the end of its text, but the operator has to see each Java agent that follows it.
    fn take_from_setting(&mut self, key: &str, value: &mut String) {
        const AGENT: &str = " -javaagent:";
        if !key.ends_with("JavaOptions") {
            return self.take(spark_conf::secret_in(key, value), value);
        }
        let mut pieces = Vec::from_iter(value.split(AGENT).map(String::from));
        for piece in &mut pieces {
            self.take(spark_conf::secret_in(key, piece), piece);
        }
        *value = pieces.join(AGENT);
    }

    fn take(&mut self, secret: Option<Range<usize>>, value: &mut String) {
        // What only looks like a reference must reach the job as it is, which a value in the Secret does.
        let whole = secret_reference::is_in(value).then_some(0..value.len());
        let Some(Range { start, end }) = whole.or(secret) else { return };
        let key = format!(".secret-{}", self.0.len() + 1);
        self.0.insert(key.clone(), value[start..end].into());
        value.replace_range(start..end, &secret_reference::to(&key));
    }
}
