//! One turn of shipping: a piece of each file, and a note for each run that has news.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tidepool_wire::Id;
use tidepool_wire::runs::{PULSE, Run};
use tokio::time::Instant;

use super::checkpoint::{Checkpoint, Progress, RunProgress};
use super::link::Link;
use super::source::{File, Source, Subject};
use crate::logs::Position;

/// Of a driver's scratch file that is not yet shipped. Past this it is given up, lest it fill the pod's disk.
const MOST_BACKLOG: u64 = 1 << 30;
const LONGEST_REST: Duration = Duration::from_secs(60);

pub struct Shipper {
    pub link: Link,
    /// Its pod is going. Until then, a file that keeps growing [rests](rest) between two writes to a bucket.
    pub is_in_a_hurry: bool,
    subject: Subject,
    runs: BTreeMap<Id, Shipment>,
    /// As it is on disk.
    checkpoint: Checkpoint,
}

struct Shipment {
    note: Run,
    /// The last note that the archive took.
    told: Option<(Run, Instant)>,
    uploads: BTreeMap<Id, Upload>,
    /// It has ended here, and the archive has taken all of its files.
    is_complete: bool,
}

#[derive(Default)]
struct Upload {
    progress: Progress,
    /// What has been read and not yet taken. A retry must send the very same.
    pending: Option<Piece>,
    /// The first and the latest time at which it had been shipped to its end.
    caught_up: Option<(Instant, Instant)>,
}

struct Piece {
    bytes: Vec<u8>,
    /// Where it ends in its file.
    end: Position,
}

impl Shipper {
    /// Goes on from where an earlier agent of this pod stopped, if there was one.
    pub fn open(link: Link, subject: Subject) -> Self {
        let path = subject.checkpoint_path();
        let checkpoint = Checkpoint::load(&path).unwrap_or_else(|| {
            let first = Checkpoint { inherited_until: subject.newest_foreign_file(), runs: BTreeMap::new() };
            if let Err(error) = first.save(&path) {
                tracing::warn!("cannot write {}: {error}", path.display());
            }
            first
        });
        let resume = |(id, run): (&Id, &RunProgress)| {
            let mut shipment = Shipment::new(id, run.seen);
            for (stream, progress) in &run.streams {
                shipment.uploads.insert(stream.clone(), Upload { progress: *progress, ..Upload::default() });
            }
            (id.clone(), shipment)
        };
        Self {
            link,
            is_in_a_hurry: false,
            subject,
            runs: checkpoint.runs.iter().map(resume).collect(),
            checkpoint,
        }
    }

    pub fn look(&self, is_stopping: bool) -> Vec<Source> {
        self.subject.look(self.checkpoint.inherited_until, is_stopping, Timestamp::now())
    }

    /// Ships a piece of each file, so that none starves another. Says whether there is more.
    pub async fn turn(&mut self, sources: &[Source]) -> Result<bool> {
        self.runs.retain(|id, _| sources.iter().any(|source| source.note.id == *id));
        for source in sources {
            let new = || Shipment::new(&source.note.id, source.note.seen);
            self.runs.entry(source.note.id.clone()).or_insert_with(new).observe(source);
        }
        let shipped = self.ship(sources).await;
        self.save();
        self.give_space_back(sources);
        shipped
    }

    async fn ship(&mut self, sources: &[Source]) -> Result<bool> {
        let mut has_more = false;
        for source in sources {
            if let Some(shipment) = self.runs.get_mut(&source.note.id) {
                let spares_writes = self.link.is_to_bucket && !self.is_in_a_hurry;
                has_more |= shipment.ship(&mut self.link, source, spares_writes).await?;
            }
        }
        Ok(has_more)
    }

    fn save(&mut self) {
        let mut runs = BTreeMap::new();
        for (id, shipment) in &self.runs {
            let streams = shipment.uploads.iter().map(|(stream, upload)| (stream.clone(), upload.progress));
            let streams: BTreeMap<_, _> = streams.collect();
            // The time alone is not worth a write.
            let unchanged = self.checkpoint.runs.get(id).filter(|saved| saved.streams == streams);
            let seen = unchanged.map_or(shipment.note.seen, |saved| saved.seen);
            runs.insert(id.clone(), RunProgress { seen, streams });
        }
        let next = Checkpoint { inherited_until: self.checkpoint.inherited_until, runs };
        // If the disk is full, the next agent only has more to send again.
        if next != self.checkpoint && next.save(&self.subject.checkpoint_path()).is_ok() {
            self.checkpoint = next;
        }
    }

    /// It goes by the checkpoint, since the next agent would read whatever lies beyond that.
    fn give_space_back(&self, sources: &[Source]) {
        for Source { note, files, .. } in sources {
            for file in files {
                let upload = self.runs.get(&note.id).and_then(|run| run.uploads.get(&file.stream));
                let saved = self.checkpoint.runs.get(&note.id).and_then(|run| run.streams.get(&file.stream));
                if upload.is_some_and(|upload| upload.progress.is_closed) {
                    file.discard(u64::MAX);
                } else if let Some(saved) = saved {
                    file.discard(saved.file_offset());
                }
            }
        }
    }

    /// Leaves nothing of ours in a folder that is the user's.
    pub fn finish(&self) {
        if self.subject.is_users_folder() {
            let _ = std::fs::remove_file(self.subject.checkpoint_path());
        }
    }

    /// Tells the archive how each run ended, and which of them it does not have whole.
    pub async fn give_up(&mut self) -> Result<()> {
        for Shipment { note, is_complete, .. } in self.runs.values_mut() {
            note.is_cut |= !*is_complete;
            self.link.upsert_run(note).await?;
        }
        Ok(())
    }
}

impl Shipment {
    fn new(id: &Id, seen: Timestamp) -> Self {
        Self { note: Run::new(id.clone(), seen), told: None, uploads: BTreeMap::new(), is_complete: false }
    }

    /// The part of a turn that does not depend on the archive.
    fn observe(&mut self, Source { note, files, is_live }: &Source) {
        // The moment at which it is first seen to have ended counts too.
        let has_just_ended = note.end.is_some() && self.note.end.is_none();
        let seen = if *is_live || has_just_ended { note.seen } else { self.note.seen };
        self.note.merge(Run { seen, ..note.clone() });
        self.is_complete &= !is_live;
        for file in files {
            let progress = &mut self.uploads.entry(file.stream.clone()).or_default().progress;
            progress.is_closed |= file.backlog(progress.file_offset()) > MOST_BACKLOG;
            self.note.is_cut |= progress.is_closed;
            if let Some(executor) = file.executor {
                self.note.shipped.entry(executor).or_insert(false);
            }
        }
    }

    /// Says whether there is more.
    async fn ship(&mut self, link: &mut Link, source: &Source, spares_writes: bool) -> Result<bool> {
        let mut has_more = false;
        let mut unfinished_executors = BTreeSet::new();
        for file in &source.files {
            let upload = self.uploads.entry(file.stream.clone()).or_default();
            let rests = spares_writes && source.is_live && file.is_live && upload.is_resting(file);
            let file_has_more = !rests && upload.ship(link, &self.note.id, file).await?;
            has_more |= file_has_more;
            if file_has_more || file.is_live {
                unfinished_executors.extend(file.executor);
            }
        }
        for executor in source.files.iter().filter_map(|file| file.executor) {
            self.note.shipped.insert(executor, !unfinished_executors.contains(&executor));
        }
        self.is_complete = !has_more && !source.is_live;

        // Whoever hears of the end may count on having all of it.
        let note = Run { end: self.note.end.clone().filter(|_| !has_more), ..self.note.clone() };
        let is_due = |(told, at): &(Run, Instant)| {
            let is_urgent =
                !source.is_live || told.applications != note.applications || told.shipped != note.shipped;
            *told != note && (is_urgent || at.elapsed() >= PULSE)
        };
        if self.told.as_ref().is_none_or(is_due) {
            link.upsert_run(&note).await?;
            self.told = Some((note, Instant::now()));
        }
        Ok(has_more)
    }
}

/// How long a file that has been growing for this long is left alone. A lost node takes that much of its end along.
fn rest(age: Duration) -> Duration {
    (age / 10).min(LONGEST_REST)
}

impl Upload {
    /// A log that has rolled over is read at once, since one that rolled twice would leave a gap.
    fn is_resting(&self, file: &File) -> bool {
        !file.has_rolled_since(self.progress.position)
            && self.caught_up.is_some_and(|(first, latest)| latest.elapsed() < rest(latest - first))
    }

    /// Says whether there may be more.
    async fn ship(&mut self, link: &mut Link, run: &Id, file: &File) -> Result<bool> {
        let Self { progress, pending, caught_up } = self;
        if progress.is_closed {
            return Ok(false);
        }
        let mut has_more = true;
        let piece = match pending {
            Some(piece) => piece,
            None => {
                let Ok((bytes, end, more)) = file.read(progress.position) else { return Ok(false) };
                has_more = more;
                pending.insert(Piece { bytes, end })
            }
        };
        if !piece.bytes.is_empty() {
            match link.append(run, &file.stream, progress.offset, &piece.bytes).await? {
                None => progress.is_closed = true,
                Some(length) if length < progress.offset => {
                    let lost =
                        format!("[tidepool: the archive has lost {} bytes here]\n", progress.offset - length);
                    piece.bytes.splice(..0, lost.into_bytes());
                    progress.offset = length;
                    return Ok(true);
                }
                Some(_) => progress.offset += piece.bytes.len() as u64,
            }
        }
        if !has_more && !piece.bytes.is_empty() {
            let now = Instant::now();
            *caught_up = Some((caught_up.map_or(now, |(first, _)| first), now));
        }
        progress.position = Some(piece.end);
        *pending = None;
        Ok(has_more)
    }
}
