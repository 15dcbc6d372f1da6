//! What there is to ship: a driver's folder, and the executors' of a worker.

use std::collections::BTreeMap;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags};

use super::Options;
use crate::agent::logs::{self, MAX_PIECE, Position, names, subdirectory};
use crate::agent::watch::{Id, Identity, Role, processes};
use crate::agent::{files, whole};
use crate::archive::wire::{self, End, Run};
use crate::pods::find_exception;
use crate::text::printable;

/// Space is given back in steps of this.
const STEP: u64 = 1 << 20;

/// One run, as it is now.
pub struct Sight {
    pub note: Run,
    pub files: Vec<File>,
    /// Something in this pod may yet write to them.
    pub is_live: bool,
}

pub struct File {
    pub stream: Id,
    root: PathBuf,
    /// The way from there, which for a driver's is none.
    folders: Vec<Id>,
    name: String,
}

pub fn look(options: &Options, work_dir: Option<&Path>, is_stopping: bool, now: Timestamp) -> Vec<Sight> {
    match options.driver.as_ref().zip(options.driver_dir.as_ref()) {
        Some((id, folder)) => {
            let may_run =
                !is_stopping || processes().iter().any(|it| ["java", "bash"].contains(&it.name.as_str()));
            driver(Run { name: options.driver_name.clone(), ..Run::new(id.clone(), now) }, folder, may_run)
        }
        None => work_dir.map(|work_dir| executors(work_dir, now)).unwrap_or_default(),
    }
}

fn open(folder: &Path) -> io::Result<OwnedFd> {
    Ok(std::fs::File::open(folder)?.into())
}

/// Its applications come first, so that they are whole when it is said to have ended.
fn driver(mut note: Run, root: &Path, may_run: bool) -> Vec<Sight> {
    let Ok(folder) = open(root) else { return Vec::new() };
    let end =
        files::open_regular(&folder, "end").and_then(|file| files::head(file, 8 << 10)).unwrap_or_default();
    let end = String::from_utf8_lossy(&end).split_once('\n').map(|(code, last_lines)| End {
        exit_code: code.trim().parse().ok(),
        words: printable(&find_exception(last_lines).unwrap_or_default(), 300),
    });
    note.end = end.or((!may_run).then(End::default));
    let file = |stream, name| vec![File { stream, root: root.into(), folders: Vec::new(), name }];
    let application = |name: String| {
        // A dot would be that of a codec.
        let id = Some(name.trim_end_matches(".inprogress"))
            .filter(|id| id.starts_with("app-") && !id.contains('.'));
        let its = Run {
            driver: Some(note.id.clone()),
            end: note.end.clone(),
            ..Run::new(id?.parse().ok()?, note.seen)
        };
        Some(Sight { note: its, files: file(wire::events(), name), is_live: note.end.is_none() })
    };
    let mut sights: Vec<_> = names(&folder).filter_map(application).collect();
    note.applications = sights.iter().map(|sight| sight.note.id.clone()).collect();
    let mut files = file(wire::driver(), "output".into());
    files.extend(file(wire::drivers_profile(), whole::FILE.into()));
    sights.push(Sight { is_live: note.end.is_none(), note, files });
    sights
}

fn executors(root: &Path, now: Timestamp) -> Vec<Sight> {
    let ids = |folder: &OwnedFd| Vec::from_iter(names(folder).filter_map(|name| name.parse::<Id>().ok()));
    let (Ok(work_dir), mut sights) = (open(root), BTreeMap::new()) else { return Vec::new() };
    for application in ids(&work_dir).into_iter().filter(|id| !id.as_str().starts_with("driver-")) {
        let mut files = Vec::new();
        for executor in subdirectory(&work_dir, &application).iter().flat_map(ids) {
            for (kind, name) in [("stdout", "stdout"), ("stderr", "stderr"), ("profile", whole::FILE)] {
                let Ok(stream) = format!("{executor}.{kind}").parse() else { continue };
                let folders = vec![application.clone(), executor.clone()];
                files.push(File { stream, root: root.into(), folders, name: name.into() });
            }
        }
        sights.insert(application.clone(), Sight { note: Run::new(application, now), files, is_live: false });
    }
    for process in processes().into_iter().filter(|process| process.name == "java") {
        let arguments = process.arguments().unwrap_or_default();
        let Identity {
            role: Role::Executor, application: Some(application), executor: Some(executor), ..
        } = Identity::from_arguments(&arguments)
        else {
            continue;
        };
        let Some(sight) = sights.get_mut(&application) else { continue };
        let cores =
            arguments.windows(2).find(|pair| pair[0] == "--cores").and_then(|pair| pair[1].parse().ok());
        let age = Duration::from_secs(process.times().map_or(0, |times| times.age_seconds.round() as u64));
        let held = (age.as_secs() as u32).saturating_mul(cores.unwrap_or(1));
        sight.note.core_seconds.extend(executor.as_str().parse().ok().map(|number: u32| (number, held)));
        (sight.note.started, sight.is_live) = (sight.note.started.min(now - age), true);
    }
    sights.into_values().collect()
}

impl File {
    fn folder(&self) -> io::Result<OwnedFd> {
        self.folders.iter().try_fold(open(&self.root)?, subdirectory)
    }

    /// The next piece, where it ends, and whether there is more. Output comes in whole lines, without its secrets.
    pub fn read(&self, known: Option<Position>, is_live: bool) -> io::Result<(Vec<u8>, Position, bool)> {
        let folder = self.folder()?;
        if self.stream != wire::events() {
            let piece = logs::next_piece(&folder, &self.name, known, (None, is_live), MAX_PIECE)?;
            return Ok((piece.text.into(), piece.position, piece.more));
        }
        let (mut file, (_, offset)) = (files::open_regular(&folder, &self.name)?, known.unwrap_or_default());
        file.seek(SeekFrom::Start(offset))?;
        let bytes = files::head(file, MAX_PIECE)?;
        let (end, is_full) = (offset + bytes.len() as u64, bytes.len() == MAX_PIECE);
        Ok((bytes, (0, end), is_full))
    }

    /// Of a driver's file, which is on its disk only for our sake. Spark clears an executor's away itself.
    fn own_length(&self) -> Option<u64> {
        let folder = self.folders.is_empty().then(|| self.folder())?.ok()?;
        Some(rustix::fs::statat(folder, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_size as u64)
    }

    pub fn backlog(&self, read: u64) -> u64 {
        self.own_length().unwrap_or(0).saturating_sub(read)
    }

    /// Gives back the space of so many of its first bytes, where the file system can.
    pub fn discard(&self, bytes: u64) {
        let Some(bytes @ 1..) = self.own_length().map(|length| length.min(bytes) / STEP * STEP) else {
            return;
        };
        if let Ok(file) =
            rustix::fs::open(self.root.join(&self.name), OFlags::WRONLY | files::WARY, Mode::empty())
        {
            let _ =
                rustix::fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, bytes);
        }
    }
}
