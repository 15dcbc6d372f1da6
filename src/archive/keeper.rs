//! Opens the archive, clears old runs away, and notices when a fault has passed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::{ObjectStore, ObjectStoreExt};

use super::folder::CHUNK;
use super::index::Index;
use super::wire::Run;
use super::{Archive, data_path, place, record_path};
use crate::lock;

const PERIOD: Duration = Duration::from_secs(5);
/// How long after the last look the history server keeps an application, and runs.
const ATTENTION: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 32;

impl Archive {
    pub async fn keep(self: Arc<Self>) {
        loop {
            self.tidy(Timestamp::now()).await;
            tokio::time::sleep(PERIOD).await;
        }
    }

    pub async fn tidy(&self, now: Timestamp) {
        let fault = self.try_to_tidy(now).await.unwrap_or_else(|error| {
            eprintln!("the archive: {}", crate::text::printable(&format!("{error:#}"), 1000));
            Some(place::explain(&error))
        });
        let state = &mut *lock(&self.state);
        state.fault = fault;
        state.viewed.retain(|_, at| at.elapsed() < ATTENTION);
        let is_live = |run| state.index.get(run).is_some_and(|run: &Run| run.is_live(now));
        let idle =
            state.folders.iter().filter(|(run, folder)| Arc::strong_count(folder) == 1 && !is_live(run));
        for run in Vec::from_iter(idle.map(|(run, _)| run.clone())) {
            state.folders.remove(&run);
        }
    }

    /// Returns the fault that is left.
    async fn try_to_tidy(&self, now: Timestamp) -> Result<Option<String>> {
        let health = self.health();
        let is_in_doubt = !health.is_open || health.fault.is_some();
        if is_in_doubt {
            let store = self.options.open()?;
            if !health.is_open {
                let index = read_index(&*store).await?;
                lock(&self.state).index = index;
            }
            lock(&self.state).store = Some(store);
        }
        let (store, retention) = (self.store()?, Duration::from_secs(self.options.retention_seconds));
        let (doomed, has_room) = {
            let index = &lock(&self.state).index;
            index.doomed(now, retention, self.options.shortage(index.bytes())?)
        };
        // The record goes last, so that a deletion that is cut short is taken up again.
        for run in doomed {
            let chunks =
                store.list(Some(&data_path(&run))).map_ok(|chunk| chunk.location).try_collect::<Vec<_>>();
            let chunks = futures::stream::iter(chunks.await?).map(Ok).boxed();
            store.delete_stream(chunks).try_collect::<Vec<_>>().await?;
            match store.delete(&record_path(&run)).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
            let state = &mut *lock(&self.state);
            state.index.remove(&run);
            state.folders.remove(&run);
        }
        self.sweep(now).await?;
        self.flush(false).await?;
        if is_in_doubt {
            store.put(&"probe".into(), vec![0; CHUNK as usize].into()).await?;
            store.delete(&"probe".into()).await?;
        }
        Ok((!has_room).then(|| place::FULL.into()))
    }
}

async fn read_index(store: &dyn ObjectStore) -> Result<Index> {
    let read = |record: object_store::ObjectMeta| async move {
        let bytes = store.get(&record.location).await?.bytes().await?;
        Ok(serde_json::from_slice(&bytes).with_context(|| format!("{} is passed over", record.location)))
    };
    let mut records = store.list(Some(&"runs".into())).map_ok(read).try_buffer_unordered(AT_ONCE);
    let mut index = Index::default();
    while let Some(record) = records.try_next().await? {
        match record {
            Ok(run) => _ = index.merge(run),
            Err(error) => eprintln!("the archive: {error:#}"),
        }
    }
    Ok(index)
}
