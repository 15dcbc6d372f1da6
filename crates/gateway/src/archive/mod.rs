//! What outlives a job, on a volume or in an object store. It runs in the gateway's process, and is the only writer.
//!
//! ```text
//! agents ─ notes, and bytes at an offset ─▶ v1/runs/ID.json            a run's record
//!                                           v1/data/ID/STREAM/NUMBER   its streams, in chunks
//! the operator ─ sheets ──────────────────▶ v1/usage/START.json        ten minutes of usage
//! ```
//!
//! Every object is written whole, and a write that is repeated changes nothing, so either side may die at any moment.

mod access;
mod census;
mod folder;
mod index;
mod keeper;
mod liveness;
mod place;
mod profiles;
mod room;
pub mod server;
#[cfg(test)]
mod tests;
mod usage;
mod webhdfs;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hyper::body::Bytes;
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use tidepool_common::lock;
use tidepool_common::tail::Tail;
use tidepool_wire::Id;
use tidepool_wire::runs::{self, Census, Run, RunGroup};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::access::{Caller, Verdict};
use self::folder::{CHUNK, Folder};
use self::index::Index;
use self::liveness::Liveness;
pub use self::place::Options;
use self::place::{Environment, System};

/// How many writes may be in memory, each with its body. Further ones are turned away, and their agents try again.
const MOST_WRITES: usize = 48;
/// With the time between two notes, it is less than that after which a silent run is taken to have ended.
const BUCKET_RECORD_PERIOD: Duration = Duration::from_secs(30);

pub struct Archive {
    options: Options,
    environment: Arc<dyn Environment>,
    state: Mutex<State>,
    /// The size of its volume's claim, once it has opened.
    claimed: OnceLock<u64>,
    write_permits: Arc<Semaphore>,
    /// Holding the lock is the turn to parse a profile.
    last_profile: tokio::sync::Mutex<Option<profiles::Parsed>>,
    /// Writes to one stream or record take turns, and few of all are under way at once.
    lanes: [tokio::sync::Mutex<()>; 16],
}

#[derive(Default)]
struct State {
    /// `None` until the index has been read.
    store: Option<Arc<dyn ObjectStore>>,
    index: Index,
    liveness: Liveness,
    /// What is yet to be written of the operator's last word.
    census: Census,
    /// Of the runs that are being written or read.
    folders: HashMap<Id, Arc<Mutex<Folder>>>,
    /// When each record was written, if that was lately.
    recorded: HashMap<Id, Instant>,
    /// The applications that the history server is shown, and when each was last looked at.
    viewed: HashMap<Id, Instant>,
    sheets: usage::Sheets,
    fault: Option<String>,
}

fn record_path(run: &Id) -> Path {
    format!("runs/{run}.json").into()
}

fn data_path(run: &Id) -> Path {
    format!("data/{run}").into()
}

fn chunk_path(run: &Id, stream: &Id, offset: u64) -> Path {
    format!("data/{run}/{stream}/{:010}", offset / CHUNK).into()
}

async fn list_folder(store: &dyn ObjectStore, run: &Id) -> Result<Folder> {
    let mut folder = Folder::default();
    let mut chunks = store.list(Some(&data_path(run)));
    while let Some(chunk) = chunks.try_next().await? {
        folder.add_chunk(chunk.location.as_ref(), chunk.size);
    }
    Ok(folder)
}

impl Archive {
    pub fn new(options: Options) -> Self {
        Self::in_environment(options, Arc::new(System))
    }

    fn in_environment(options: Options, environment: Arc<dyn Environment>) -> Self {
        Self {
            options,
            environment,
            state: Mutex::default(),
            claimed: OnceLock::new(),
            write_permits: Arc::new(Semaphore::new(MOST_WRITES)),
            last_profile: Default::default(),
            lanes: Default::default(),
        }
    }

    fn store(&self) -> Result<Arc<dyn ObjectStore>> {
        let state = lock(&self.state);
        state.store.clone().with_context(|| state.fault.clone().unwrap_or("the archive is opening".into()))
    }

    async fn lane(&self, key: impl Hash) -> tokio::sync::MutexGuard<'_, ()> {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        self.lanes[hasher.finish() as usize % self.lanes.len()].lock().await
    }

    async fn put(&self, path: &Path, payload: PutPayload) -> Result<()> {
        let written = self.store()?.put(path, payload).await.map(drop).map_err(anyhow::Error::from);
        written.inspect_err(|error| {
            lock(&self.state).fault = Some(place::explain(error));
            self.record_interruption();
        })
    }

    /// An agent whose write fails may not get to say that its runs live.
    fn record_interruption(&self) {
        lock(&self.state).liveness.record_interruption(self.environment.now());
    }

    /// Whether `caller` may write to this run, which becomes its own if it was nobody's.
    async fn admits(&self, caller: &Caller, run: &Id, stream: Option<&Id>) -> Result<bool> {
        self.store()?;
        let judge = || {
            let index = &lock(&self.state).index;
            access::judge(caller, run, stream, |id| index.get(id))
        };
        if let (Verdict::Claim, Caller::Driver { id, .. }) = (judge(), caller) {
            let claim = |run: &mut Run| {
                if run.id == *id {
                    run.is_guest = true;
                } else {
                    run.driver.get_or_insert_with(|| id.clone());
                }
            };
            self.update(run, self.environment.now(), claim).await?;
        }
        // Another's claim may have come first.
        match judge() {
            Verdict::Impostor => bail!("an Application's driver has this ID: set another TIDEPOOL_DRIVER"),
            verdict => Ok(verdict == Verdict::Allowed),
        }
    }

    /// Adds what an agent knows to a run's record. A job has a hand in its notes, so no size or future time is taken from it.
    pub async fn upsert_run(&self, mut note: Run) -> Result<()> {
        let now = self.environment.now();
        lock(&self.state).liveness.record_call(&note.id, now);
        note.clamp_times(now);
        self.update(&note.id, note.started, |run| run.merge(note.clone())).await
    }

    /// Edits a run's record, or else a new one that has `started` then. The index has only what has been stored,
    /// but for what [can wait](Self::can_wait).
    async fn update(&self, id: &Id, started: Timestamp, edit: impl Fn(&mut Run)) -> Result<()> {
        self.store()?;
        let _turn = self.lane(id).await;
        let edited = |index: &Index| {
            let mut run = index.get(id).cloned().unwrap_or_else(|| Run::new(id.clone(), started));
            edit(&mut run);
            run
        };
        let next = edited(&lock(&self.state).index);
        if !self.can_wait(&next) {
            self.put(&record_path(id), serde_json::to_vec(&next)?.into()).await?;
            lock(&self.state).recorded.insert(id.clone(), Instant::now());
        }
        // It is edited afresh, because its size may have changed during the write.
        let index = &mut lock(&self.state).index;
        let run = edited(index);
        index.insert(run);
        Ok(())
    }

    /// Each of a run's workers says that it lives, and a bucket charges for each write, or limits those to one object.
    fn can_wait(&self, next: &Run) -> bool {
        let state = lock(&self.state);
        let is_fresh = state.recorded.get(&next.id).is_some_and(|at| at.elapsed() < BUCKET_RECORD_PERIOD);
        self.options.is_bucket()
            && is_fresh
            && state.index.get(&next.id).is_some_and(|run| run.has_only_aged_into(next))
    }

    async fn folder(&self, run: &Id) -> Result<Arc<Mutex<Folder>>> {
        if let Some(known) = lock(&self.state).folders.get(run) {
            return Ok(known.clone());
        }
        let folder = list_folder(&*self.store()?, run).await?;
        Ok(lock(&self.state).folders.entry(run.clone()).or_insert(Arc::new(Mutex::new(folder))).clone())
    }

    /// Adds those of `bytes` that the stream lacks, unless that would leave a gap. Returns its length, or `None` once it
    /// takes no more.
    pub async fn append(&self, run: &Id, stream: &Id, offset: u64, bytes: Bytes) -> Result<Option<u64>> {
        let store = self.store()?;
        let most = self.options.most_bytes;
        let now = self.environment.now();
        lock(&self.state).liveness.record_call(run, now);
        // Data with no record would never be cleared away.
        if lock(&self.state).index.get(run).is_none() {
            self.upsert_run(Run::new(run.clone(), now)).await?;
        }
        let folder = self.folder(run).await?;
        let turn = self.lane((run, stream)).await;
        let mut length = lock(&folder).range(stream).end;
        if !lock(&folder).takes(stream, offset, bytes.len() as u64, most) {
            drop(turn);
            return self.upsert_run(Run { is_cut: true, ..Run::new(run.clone(), now) }).await.map(|()| None);
        }
        let known = length.checked_sub(offset).map_or(bytes.len(), |known| bytes.len().min(known as usize));
        let mut rest = bytes.slice(known..);
        while !rest.is_empty() {
            let path = chunk_path(run, stream, length);
            let within = length % CHUNK;
            let before = if within == 0 { Bytes::new() } else { store.get_range(&path, 0..within).await? };
            let new = rest.split_to(rest.len().min((CHUNK - within) as usize));
            length += new.len() as u64;
            self.put(&path, PutPayload::from_iter([before, new])).await?;
            lock(&folder).grow(stream, length);
        }
        let (dropped, size) = lock(&folder).trim(most);
        let streams = lock(&folder).stream_count();
        lock(&self.state).index.resize(run, size, streams);
        for (stream, offset) in dropped {
            store.delete(&chunk_path(run, &stream, offset)).await?;
        }
        Ok(Some(length))
    }

    /// The bytes of a stream that are kept.
    pub async fn range(&self, run: &Id, stream: &Id) -> Result<Range<u64>> {
        Ok(lock(&*self.folder(run).await?).range(stream))
    }

    /// `range` must lie within what is kept.
    pub fn read(
        &self,
        run: &Id,
        stream: &Id,
        range: Range<u64>,
    ) -> Result<impl Stream<Item = object_store::Result<Bytes>> + use<>> {
        let store = self.store()?;
        let run = run.clone();
        let name = stream.clone();
        let starts = (range.start / CHUNK * CHUNK..range.end).step_by(CHUNK as usize);
        let part = move |start: u64| {
            let store = store.clone();
            let path = chunk_path(&run, &name, start);
            let within = range.start.saturating_sub(start)..CHUNK.min(range.end - start);
            async move { if within.is_empty() { Ok(Bytes::new()) } else { store.get_range(&path, within).await } }
        };
        Ok(stream::iter(starts).map(part).buffered(4))
    }

    /// Only for a range that fits in memory.
    pub async fn bytes(&self, run: &Id, stream: &Id, range: Range<u64>) -> Result<Vec<u8>> {
        Ok(self.read(run, stream, range)?.try_collect::<Vec<_>>().await?.concat())
    }

    /// Where the last so many lines of `range` start.
    async fn tail(&self, run: &Id, stream: &Id, range: Range<u64>, lines: u64) -> Result<u64> {
        let mut tail = Tail::new(lines);
        let mut end = range.end;
        while end > range.start {
            let start = range.start.max((end - 1) / CHUNK * CHUNK);
            let bytes = self.bytes(run, stream, start..end).await?;
            if let Some(offset) = tail.start_in(&bytes) {
                return Ok(start + offset);
            }
            end = start;
        }
        Ok(range.start)
    }

    /// By ID, or the latest of that name.
    pub async fn find(&self, name: &Id) -> Result<Option<RunGroup>> {
        self.store()?;
        let Some(mut found) = lock(&self.state).index.find(name) else { return Ok(None) };
        for run in &found.runs {
            for stream in lock(&*self.folder(&run.id).await?).streams() {
                let list = if runs::is_profile(&stream) { &mut found.profiles } else { &mut found.outputs };
                list.push((run.id.clone(), stream));
            }
        }
        Ok(Some(found))
    }

    /// The latest first, without their outputs.
    pub fn latest(&self, page: &runs::Page, count: usize) -> Result<Vec<RunGroup>> {
        self.store()?;
        Ok(lock(&self.state).index.latest(page, count))
    }

    pub fn is_over(&self, run: &Id) -> bool {
        lock(&self.state).index.get(run).is_some_and(|run| !run.is_live(self.environment.now()))
    }

    /// Shows an application to the history server, if it is over and has an event log.
    pub async fn view(&self, application: &Id) -> bool {
        let is_there = self.is_over(application)
            && self.range(application, &runs::events()).await.is_ok_and(|range| !range.is_empty());
        if is_there {
            lock(&self.state).viewed.insert(application.clone(), Instant::now());
        }
        is_there
    }

    pub fn health(&self) -> runs::Health {
        let state = lock(&self.state);
        runs::Health {
            is_open: state.store.is_some(),
            fault: state.fault.clone(),
            is_viewed: !state.viewed.is_empty(),
        }
    }
}
