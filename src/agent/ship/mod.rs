//! Ships a pod's output, event logs and profiles to its cluster's archive, as they are written.
//!
//! It has a thread of its own from the start, so neither a slow archive nor a slow name server holds up the rest.

mod link;
mod sight;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::link::Link;
use self::sight::{File, Sight};
use super::logs::Position;
use super::watch::{Id, Role};
use super::whole;
use crate::archive::wire::{PERIOD, PULSE, Run};

/// How long a pod that is going waits for the archive. Its grace period is 30 s.
const HANDOVER: Duration = Duration::from_secs(20);
const HURRY: Duration = Duration::from_millis(200);
/// Of a driver's file that is not yet shipped. Past this it is given up, lest it fill the pod's disk.
const MOST_BACKLOG: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// Ship output to the archive at this address, which is in the ConfigMap <cluster>-client
    #[arg(long, value_name = "URL", env = "TIDEPOOL_ARCHIVE")]
    archive: Option<hyper::Uri>,
    /// In a driver's pod: a name for this run that no other has
    #[arg(long, value_name = "ID", env = "TIDEPOOL_DRIVER", requires = "driver_dir")]
    driver: Option<Id>,
    /// The name by which people find that run
    #[arg(long, value_name = "NAME", env = "TIDEPOOL_DRIVER_NAME", default_value = "")]
    driver_name: String,
    /// Its spark.eventLog.dir, which may also have the files `output` and `end`
    #[arg(long, value_name = "DIR", env = "TIDEPOOL_DRIVER_DIR", requires = "driver")]
    driver_dir: Option<PathBuf>,
}

impl Options {
    /// The thread ends once `stop` is cancelled and the rest is handed over, or it has tried for long enough.
    pub fn start(self, work_dir: Option<PathBuf>, stop: CancellationToken) -> Result<Option<JoinHandle<()>>> {
        let Some(url) = self.archive.clone() else { return Ok(None) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut shipper = Shipper { link: Link::new(url), runs: BTreeMap::new() };
        let ship = async move {
            let subject = self.driver_dir.clone().map(|it| (Role::Driver, it));
            let subject = subject.or(work_dir.clone().map(|it| (Role::Executor, it)));
            let mut sampler =
                subject.map(|(role, root)| tokio::spawn(whole::sample(role, root, stop.clone())));
            let mut last_error = None;
            loop {
                let is_stopping = stop.is_cancelled();
                if let Some(sampler) = sampler.take_if(|_| is_stopping) {
                    let _ = sampler.await;
                }
                let sights = sight::look(&self, work_dir.as_deref(), is_stopping, Timestamp::now());
                let is_over = is_stopping && !sights.iter().any(|sight| sight.is_live);
                let shipped = shipper.turn(sights).await;
                let error = shipped.as_ref().err().map(|error| format!("{error:#}"));
                error
                    .iter()
                    .filter(|_| error != last_error)
                    .for_each(|error| eprintln!("cannot ship: {error}"));
                last_error = error;
                match shipped {
                    Ok(true) => {}
                    Ok(false) if is_over => return,
                    _ if is_stopping => sleep(HURRY).await,
                    _ => _ = stop.run_until_cancelled(sleep(PERIOD)).await,
                }
            }
        };
        Ok(Some(std::thread::Builder::new().spawn(move || runtime.block_on(ship))?))
    }
}

/// Returns when the thread has ended, or has had its time.
pub async fn hand_over(shipper: JoinHandle<()>) {
    let deadline = Instant::now() + HANDOVER;
    while !shipper.is_finished() && Instant::now() < deadline {
        sleep(Duration::from_millis(20)).await;
    }
}

struct Shipper {
    link: Link,
    runs: BTreeMap<Id, Shipment>,
}

struct Shipment {
    note: Run,
    /// The last note that the archive took.
    told: Option<(Run, Instant)>,
    sources: BTreeMap<Id, Source>,
}

#[derive(Default)]
struct Source {
    /// How far its file has been read.
    position: Option<Position>,
    /// What has been read and not yet taken, and its offset in the stream. A retry must send the very same.
    pending: Vec<u8>,
    offset: u64,
    is_closed: bool,
}

impl Shipper {
    /// Ships a piece of each file, so that none starves another. Says whether there is more.
    async fn turn(&mut self, sights: Vec<Sight>) -> Result<bool> {
        // Before anything can fail, since neither may wait for the archive.
        for Sight { note, files, is_live } in &sights {
            let new = || Shipment {
                note: Run::new(note.id.clone(), note.seen),
                told: None,
                sources: BTreeMap::new(),
            };
            let shipment = self.runs.entry(note.id.clone()).or_insert_with(new);
            // The moment at which it is first seen to have ended counts too.
            let seen = if *is_live || note.end != shipment.note.end { note.seen } else { shipment.note.seen };
            shipment.note.merge(Run { seen, ..note.clone() });
            for file in files {
                let source = shipment.sources.entry(file.stream.clone()).or_default();
                let read = source.position.map_or(0, |(_, offset)| offset);
                source.is_closed |= file.backlog(read) > MOST_BACKLOG;
                shipment.note.is_cut |= source.is_closed;
                file.discard(if source.is_closed {
                    u64::MAX
                } else {
                    read - read.min(source.pending.len() as u64)
                });
            }
        }
        self.runs.retain(|id, _| sights.iter().any(|sight| sight.note.id == *id));
        let mut is_behind = false;
        for sight in &sights {
            let Some(Shipment { note, told, sources }) = self.runs.get_mut(&sight.note.id) else { continue };
            let mut has_more = false;
            for file in &sight.files {
                let source = sources.entry(file.stream.clone()).or_default();
                has_more |= source.ship(&mut self.link, &note.id, file, sight.is_live).await?;
            }
            // Whoever hears of the end may count on having all of it.
            let note = Run { end: note.end.clone().filter(|_| !has_more), ..note.clone() };
            let is_due = |(told, at): &(Run, Instant)| {
                *told != note
                    && (at.elapsed() >= PULSE || !sight.is_live || told.applications != note.applications)
            };
            if told.as_ref().is_none_or(is_due) {
                self.link.note(&note).await?;
                *told = Some((note, Instant::now()));
            }
            is_behind |= has_more;
        }
        Ok(is_behind)
    }
}

impl Source {
    /// Says whether there is more.
    async fn ship(&mut self, link: &mut Link, run: &Id, file: &File, is_live: bool) -> Result<bool> {
        let mut has_more = !self.is_closed;
        if has_more && self.pending.is_empty() {
            let Ok((bytes, position, more)) = file.read(self.position, is_live) else { return Ok(false) };
            (self.pending, self.position, has_more) = (bytes, Some(position), more);
        }
        if self.is_closed || self.pending.is_empty() {
            return Ok(has_more);
        }
        match link.append(run, &file.stream, self.offset, &self.pending).await? {
            None => self.is_closed = true,
            Some(length) if length < self.offset => {
                let lost = format!("[tidepool: the archive has lost {} bytes here]\n", self.offset - length);
                (self.pending, self.offset) = ([lost.as_bytes(), &self.pending].concat(), length);
                return Ok(true);
            }
            Some(_) => self.offset += self.pending.len() as u64,
        }
        self.pending = Vec::new();
        Ok(has_more)
    }
}
