//! Opens the archive, clears old runs away, and notices when a fault has passed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use tidepool_common::lock;
use tidepool_wire::Id;
use tidepool_wire::runs::Run;

use super::folder::CHUNK;
use super::index::Index;
use super::{Archive, BUCKET_RECORD_PERIOD, data_path, list_folder, place, record_path, room};

const PERIOD: Duration = Duration::from_secs(5);
/// How long after the last look the history server keeps an application, and runs.
const VIEWER_TTL: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 32;

impl Archive {
    pub async fn keep(self: Arc<Self>) {
        loop {
            self.tidy().await;
            tokio::time::sleep(PERIOD).await;
        }
    }

    pub async fn tidy(&self) {
        let tidied = self.try_to_tidy().await;
        let now = self.environment.now();
        let state = &mut *lock(&self.state);
        state.fault = tidied.unwrap_or_else(|error| {
            tracing::warn!("the archive: {}", tidepool_common::text::printable(&format!("{error:#}"), 1000));
            state.liveness.record_interruption(now);
            Some(place::explain(&error))
        });
        state.liveness.forget_old_calls(now);
        state.recorded.retain(|_, at| at.elapsed() < BUCKET_RECORD_PERIOD);
        state.viewed.retain(|_, at| at.elapsed() < VIEWER_TTL);
        state.folders.retain(|run, folder| {
            let is_in_use = Arc::strong_count(folder) > 1;
            is_in_use || state.index.get(run).is_some_and(|run| run.is_live(now))
        });
    }

    /// Returns the fault that is left.
    async fn try_to_tidy(&self) -> Result<Option<String>> {
        let health = self.health();
        let is_in_doubt = !health.is_open || health.fault.is_some();
        if is_in_doubt {
            let store = self.options.open()?;
            if !health.is_open {
                let index = self.read_index(&*store).await?;
                let state = &mut *lock(&self.state);
                state.index = index;
                state.liveness.record_interruption(self.environment.now());
            }
            lock(&self.state).store = Some(store);
        }
        self.sweep(self.environment.now()).await?;
        let has_room = self.delete_runs().await?;
        self.flush(false).await?;
        self.write_census().await?;
        if is_in_doubt {
            let store = self.store()?;
            store.put(&"probe".into(), vec![0; CHUNK as usize].into()).await?;
            store.delete(&"probe".into()).await?;
        }
        Ok((!has_room).then(|| place::FULL.into()))
    }

    /// How many bytes must go. Usage counts too, but only runs are deleted to make room.
    fn shortage(&self) -> Result<u64> {
        let Some(asked) = self.options.size else { return Ok(0) };
        let used = {
            let state = lock(&self.state);
            state.index.bytes().saturating_add(state.sheets.stored_bytes)
        };
        let folder = Path::new(&self.options.place);
        let claimed = *self.claimed.get_or_init(|| place::remember_size(folder, asked, used));
        Ok(room::shortage(claimed, used, self.environment.disk(folder)?))
    }

    /// Deletes the runs that have expired, and those that must make room. Says whether there is room then.
    async fn delete_runs(&self) -> Result<bool> {
        let shortage = self.shortage()?;
        let retention = Duration::from_secs(self.options.retention_seconds);
        let expired = {
            let state = lock(&self.state);
            state.index.expired(&state.liveness, self.environment.now(), retention, shortage)
        };
        for family in expired.families {
            // Deleting takes time, in which a silent run may have been heard of again.
            if !self.any_may_run(&family) {
                for run in &family {
                    self.delete(run).await?;
                }
            }
        }
        Ok(expired.makes_room)
    }

    fn any_may_run(&self, runs: &[Id]) -> bool {
        let state = lock(&self.state);
        let mut records = runs.iter().filter_map(|run| state.index.get(run));
        records.any(|run| state.liveness.may_run(run, self.environment.now()))
    }

    /// The record goes last, so that a deletion that is cut short is taken up again.
    async fn delete(&self, run: &Id) -> Result<()> {
        let store = self.store()?;
        let chunks: Vec<_> =
            store.list(Some(&data_path(run))).map_ok(|chunk| chunk.location).try_collect().await?;
        let chunks = futures::stream::iter(chunks).map(Ok).boxed();
        store.delete_stream(chunks).try_collect::<Vec<_>>().await?;
        match store.delete(&record_path(run)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        let state = &mut *lock(&self.state);
        state.index.remove(run);
        state.folders.remove(run);
        Ok(())
    }

    async fn read_index(&self, store: &dyn ObjectStore) -> Result<Index> {
        let read = |record: object_store::ObjectMeta| async move {
            let bytes = store.get(&record.location).await?.bytes().await?;
            let run = serde_json::from_slice::<Run>(&bytes);
            Ok(run.with_context(|| format!("{} is passed over", record.location)))
        };
        let mut records = store.list(Some(&"runs".into())).map_ok(read).try_buffer_unordered(AT_ONCE);
        let mut index = Index::default();
        while let Some(record) = records.try_next().await? {
            match record {
                Ok(mut run) => {
                    // An earlier release stored whatever size and times a note gave.
                    if run.bytes > self.options.most_bytes {
                        run.bytes = list_folder(store, &run.id).await?.bytes();
                    }
                    run.clamp_times(self.environment.now());
                    index.insert(run);
                }
                Err(error) => tracing::warn!("the archive: {error:#}"),
            }
        }
        Ok(index)
    }
}
