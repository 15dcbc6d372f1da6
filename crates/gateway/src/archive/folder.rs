//! Pure: the streams of one run, and how they are kept within its cap.
//!
//! An event log or a profile cannot be read without its start, so it loses its end. Output loses its start, since the
//! end says what went wrong.

use std::collections::BTreeMap;
use std::ops::Range;

use tidepool_wire::Id;
use tidepool_wire::runs::{events, is_profile};

/// Every chunk but a stream's last has this size, so an offset names its chunk. The last is rewritten as it grows.
pub const CHUNK: u64 = 256 << 10;

/// The bytes that each stream has.
#[derive(Debug, Default)]
pub struct Folder(BTreeMap<Id, Range<u64>>);

impl Folder {
    /// `path` ends in `STREAM/NUMBER`. Anything else is not ours.
    pub fn add_chunk(&mut self, path: &str, size: u64) {
        let mut segments = path.rsplit('/');
        let number = segments.next().map(str::parse::<u32>);
        let stream = segments.next().map(str::parse);
        let (Some(Ok(number)), Some(Ok(stream))) = (number, stream) else { return };
        let start = u64::from(number) * CHUNK;
        let known = self.0.entry(stream).or_insert(start..start);
        *known = known.start.min(start)..known.end.max(start + size);
    }

    pub fn range(&self, stream: &Id) -> Range<u64> {
        self.0.get(stream).cloned().unwrap_or_default()
    }

    pub fn grow(&mut self, stream: &Id, length: u64) {
        self.0.entry(stream.clone()).or_default().end = length;
    }

    /// All but the event log, with executor 2 before executor 10.
    pub fn streams(&self) -> Vec<Id> {
        let mut all: Vec<_> = self.0.keys().filter(|stream| **stream != events()).cloned().collect();
        all.sort_by_key(Id::natural_order);
        all
    }

    /// With the event log.
    pub fn stream_count(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|range| range.end - range.start).sum()
    }

    pub fn takes(&self, stream: &Id, offset: u64, length: u64, most: u64) -> bool {
        if *stream == events() {
            offset <= self.range(stream).end && offset + length <= most / 2
        } else if is_profile(stream) {
            let all = self.0.iter().filter(|(stream, _)| is_profile(stream)).map(|(_, range)| range.end);
            offset <= self.range(stream).end && all.sum::<u64>() + length <= most / 4
        } else {
            self.bytes() <= most
        }
    }

    /// Gives up the first chunks of the longest outputs until the rest fits. Returns those, and the size of the rest.
    pub fn trim(&mut self, most: u64) -> (Vec<(Id, u64)>, u64) {
        let mut dropped = Vec::new();
        let events = events();
        while self.bytes() > most {
            let long = self.0.iter_mut().filter(|(stream, range)| {
                **stream != events && !is_profile(stream) && range.end - range.start > CHUNK
            });
            let Some((stream, range)) = long.max_by_key(|(_, range)| range.end - range.start) else { break };
            dropped.push((stream.clone(), range.start));
            range.start += CHUNK;
        }
        (dropped, self.bytes())
    }
}
