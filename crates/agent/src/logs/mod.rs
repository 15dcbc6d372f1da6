//! Executors' output, from the worker's `<work directory>/<application>/<executor>/{stdout,stderr}`.
//!
//! The caller holds the cursor, so following costs the agent no state and survives a broken connection.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use anyhow::Context;
use rustix::fs::{Dir, Mode, OFlags};
use tidepool_common::tail::Tail;
use tidepool_wire::logs::{Batch, Output, Request};
use tidepool_wire::{Id, secrets};

use super::files;

const MAX_BATCH: usize = 1 << 20;
/// Longer lines come in pieces.
pub(super) const MAX_PIECE: usize = 256 << 10;

/// A file's inode, and how much of it has been read.
pub(super) type Position = (u64, u64);

pub fn read(work_dir: &Path, request: &Request) -> anyhow::Result<Batch> {
    let opened = File::open(work_dir).and_then(|work_dir| subdirectory(work_dir, &request.application));
    let application = match opened {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Batch::default()),
        opened => opened.context("cannot open the application's directory")?,
    };
    let mut positions = read_cursor(&request.cursor).context("the cursor is not from this agent")?;
    let mut executors: Vec<Id> = names(&application).filter_map(|name| name.parse().ok()).collect();
    executors.retain(|executor| request.executor.as_ref().is_none_or(|wanted| wanted == executor));
    executors.sort_by_key(Id::natural_order);

    let mut batch = Batch::default();
    let mut size = 0;
    for executor in executors {
        let Ok(directory) = subdirectory(&application, &executor) else { continue };
        for (letter, stream) in [('o', "stdout"), ('e', "stderr")] {
            let key = format!("{executor}{letter}");
            let known = positions.get(&key).copied();
            let room = if size < MAX_BATCH { MAX_PIECE } else { 0 };
            let text = match next_piece(&directory, stream, known, (request.tail, request.follow), room) {
                Ok(piece) => {
                    positions.insert(key, piece.position);
                    batch.more |= piece.more;
                    size += piece.text.len();
                    Ok(piece.text)
                }
                // A file that cannot be read is reported once.
                Err(error) if error.kind() == ErrorKind::NotFound || known.is_some() => continue,
                Err(error) => {
                    positions.insert(key, (0, 0));
                    Err(error.to_string())
                }
            };
            if text.as_deref() != Ok("") {
                batch.outputs.push(Output { executor: executor.clone(), stream: stream.into(), text });
            }
        }
    }
    batch.cursor =
        positions.iter().map(|(key, (inode, offset))| format!("{key}*{inode:x}*{offset:x}*")).collect();
    Ok(batch)
}

/// It is terse because it travels in a URL, and a long-lived application leaves many executors on a worker.
fn read_cursor(cursor: &str) -> Option<BTreeMap<String, Position>> {
    let fields: Vec<_> = cursor.split_terminator('*').collect();
    let number = |field| u64::from_str_radix(field, 16).ok();
    let (files, []) = fields.as_chunks() else { return None };
    files
        .iter()
        .map(|[key, inode, offset]| Some(((*key).to_owned(), (number(inode)?, number(offset)?))))
        .collect()
}

/// Never through a link, which a job could point out of the work directory.
pub(super) fn subdirectory(parent: impl AsFd, name: &Id) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(parent, name.as_str(), flags, Mode::empty())?)
}

pub(super) fn names(directory: &OwnedFd) -> impl Iterator<Item = String> {
    let entries = Dir::read_from(directory).into_iter().flatten().map_while(Result::ok);
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

pub(super) struct Piece {
    pub text: String,
    pub position: Position,
    pub more: bool,
}

/// `tail` and `follow` are as in a [`Request`].
pub(super) fn next_piece(
    directory: &OwnedFd,
    stream: &str,
    known: Option<Position>,
    (tail, follow): (Option<u64>, bool),
    room: usize,
) -> io::Result<Piece> {
    let current = files::open_regular(directory, stream)?;
    let stat = current.metadata()?;
    let (mut file, offset, rolled) = match known {
        None => {
            let offset = tail.map_or(Ok(0), |lines| start_of_tail(&current, stat.len(), lines))?;
            (current, offset, false)
        }
        Some((inode, offset)) if inode == stat.ino() => {
            (current, if offset > stat.len() { 0 } else { offset }, false)
        }
        Some((inode, offset)) => match rolled_over(directory, stream, inode, offset) {
            Some(old) => (old, offset, true),
            None => (current, 0, false),
        },
    };
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = files::head(&file, room)?;
    let full = bytes.len() == room;
    if full || (follow && !rolled) {
        let line_end = bytes.iter().rposition(|byte| *byte == b'\n');
        bytes.truncate(line_end.map_or(if full { room } else { 0 }, |end| end + 1));
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().map(|line| secrets::hide_in_log(line) + "\n");
    Ok(Piece {
        text: lines.collect(),
        position: (file.metadata()?.ino(), offset + bytes.len() as u64),
        more: full || rolled,
    })
}

/// The file that we were reading, if Spark's log rolling renamed it before we had seen its end.
fn rolled_over(directory: &OwnedFd, stream: &str, inode: u64, offset: u64) -> Option<File> {
    names(directory)
        .filter(|name| name.starts_with(stream))
        .filter_map(|name| files::open_regular(directory, name).ok())
        .find(|file| file.metadata().is_ok_and(|stat| stat.ino() == inode && stat.len() > offset))
}

fn start_of_tail(file: &File, length: u64, lines: u64) -> io::Result<u64> {
    if lines == 0 {
        return Ok(length);
    }
    let mut tail = Tail::new(lines - 1);
    let mut block = [0; 8192];
    // The last byte ends the last line, and starts none.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(offset) = tail.start_in(block) {
            return Ok(start + offset);
        }
        end = start;
    }
    Ok(0)
}

#[cfg(test)]
mod tests;
