//! What every step of a round works with, and the writes that a round makes whether or not the spec is valid.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Resource;
use tidepool_api::cluster::{Cluster, ClusterSpec};
use tidepool_api::status::ClusterStatus;
use tidepool_client::pods::PodView;
use tokio::sync::Notify;

use super::action::Outcomes;
use super::meter::{Meter, MeterInput};
use super::{Context, events};
use crate::runtime::cache::Object;
use crate::runtime::events::publish;
use crate::runtime::kubernetes::Error;
use crate::runtime::writer::Writer;

pub(super) struct Round<'a> {
    pub context: &'a Context,
    pub object: &'a Object<Cluster>,
    /// The status that the Cluster has.
    pub previous: &'a ClusterStatus,
    pub writer: Writer<'a, Cluster>,
    pub wake: &'a Arc<Notify>,
}

impl Round<'_> {
    pub fn now(&self) -> Timestamp {
        self.context.ports.clock.now()
    }

    /// The spec as it was written, unless it does not parse.
    pub fn spec(&self) -> Option<&ClusterSpec> {
        self.object.0.as_ref().ok().map(|cluster| &cluster.spec)
    }

    pub async fn add_finalizer(&self) -> Result<(), Error> {
        let added = self.writer.keep_finalizer(true).await;
        added.inspect_err(|error| tracing::warn!(%error, "cannot add the finalizer"))
    }

    /// What the meter can be told without Spark, and of any spec.
    pub fn meter_input<'a>(&'a self, pods: &'a [Arc<PodView>]) -> MeterInput<'a> {
        MeterInput {
            pods,
            spark: None,
            pending_apps: &[],
            callers: None,
            queue: self.spec().map_or("", |spec| &spec.queue),
            period: Default::default(),
            created: self.writer.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            has_archive: self.spec().is_none_or(|spec| spec.history.is_some()),
        }
    }

    pub fn record_usage(&self, meter: &mut Meter, input: MeterInput) {
        let Context { ports, metrics, cache, .. } = self.context;
        if cache.healthy(&self.writer.key.namespace) && meter.read(input, (ports.term)(), self.now()) {
            metrics.record_usage(self.writer.key, &meter.totals);
        }
    }

    /// Writes the status if it has changed, and then the events of the round.
    pub async fn write_status(&self, status: &ClusterStatus, outcomes: &Outcomes<'_>) -> Result<(), Error> {
        let mut notes = events::of_actions(outcomes);
        let mut written = Ok(false);
        if status != self.previous {
            written = Box::pin(self.writer.write_status(status)).await;
        }
        match &written {
            Ok(true) => notes.extend(events::of_conditions(status, self.previous)),
            Ok(false) => {}
            Err(error) => tracing::warn!(%error, "cannot write the status"),
        }
        let kubernetes = &self.context.ports.kubernetes;
        for note in notes {
            Box::pin(publish(kubernetes, self.object.object_ref(&()), note, self.now())).await;
        }
        written.map(drop)
    }
}
