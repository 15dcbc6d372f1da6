//! An Application's current attempt as the cache shows it.

use std::sync::Arc;

use tidepool_api::ObjectKey;
use tidepool_api::application::{Application, ValidApplication};
use tidepool_api::field::Invalid;
use tidepool_client::pods::PodView;

use super::Context;
use super::run::Run;
use crate::runtime::writer::Writer;

/// What every step of a round works with. The current attempt is the one after the last that ended.
pub struct Current<'a> {
    pub context: &'a Context,
    pub writer: &'a Writer<'a, Application>,
    pub run: &'a Run<'a>,
    pub valid: Result<Arc<ValidApplication>, Invalid>,
    pub cluster: ObjectKey,
    /// The name that the attempt's pod has or gets.
    pub pod_name: String,
}

impl Current<'_> {
    /// The pods of all attempts.
    pub fn pods(&self) -> Vec<Arc<PodView>> {
        let mut pods = self.writer.cache.dependents(self.writer.key).pods;
        pods.retain(|pod| pod.owner == self.writer.metadata.uid);
        pods
    }

    pub fn has_pod(&self) -> bool {
        self.run.status.end_time.is_none() && self.pods().iter().any(|pod| pod.name == self.pod_name)
    }

    pub fn uid(&self) -> &str {
        self.writer.metadata.uid.as_deref().unwrap_or_default()
    }
}
