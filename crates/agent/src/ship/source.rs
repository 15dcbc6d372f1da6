//! What there is to ship: a driver's folder, and the executors' of a worker.

use std::collections::BTreeMap;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags};
use tidepool_common::secrets::mask_urls;
use tidepool_common::text::printable;
use tidepool_launcher::failure::Failure;
use tidepool_launcher::plan::INSTALLED_NAME;
use tidepool_wire::Id;
use tidepool_wire::jvm::{Identity, Role};
use tidepool_wire::runs::{self, End, Run};

use crate::logs::{self, MAX_PIECE, Position, names, subdirectory};
use crate::watch::{identify, processes};
use crate::{continuous_profile, files};

/// Space is given back in steps of this.
const STEP: u64 = 1 << 20;

/// One run and its files, as they are now.
pub struct Source {
    pub note: Run,
    pub files: Vec<File>,
    /// Something in this pod may yet write to them.
    pub is_live: bool,
}

pub struct File {
    pub stream: Id,
    /// The executor that writes it.
    pub executor: Option<u32>,
    /// It may yet be written to.
    pub is_live: bool,
    root: PathBuf,
    /// The way from there, which for a driver's is none.
    folders: Vec<Id>,
    name: String,
    /// It is on its disk only for our sake. Spark clears an executor's away itself, and a user's must stay as it is.
    is_scratch: bool,
}

/// Whose files a pod ships.
pub enum Subject {
    Driver { id: Id, name: String, user: String, folder: PathBuf, is_scratch: bool },
    Worker { work_dir: PathBuf },
}

impl Subject {
    /// Of the JVMs that write them.
    pub fn role(&self) -> Role {
        match self {
            Self::Driver { .. } => Role::Driver,
            Self::Worker { .. } => Role::Executor,
        }
    }

    pub fn driver(&self) -> Option<&Id> {
        match self {
            Self::Driver { id, .. } => Some(id),
            Self::Worker { .. } => None,
        }
    }

    pub fn folder(&self) -> &Path {
        match self {
            Self::Driver { folder, .. } => folder,
            Self::Worker { work_dir } => work_dir,
        }
    }

    /// Such a folder may outlive the pod, and have the files of other drivers.
    pub fn is_users_folder(&self) -> bool {
        matches!(self, Self::Driver { is_scratch: false, .. })
    }

    /// Spark's history server passes over names that begin with a dot.
    pub fn checkpoint_path(&self) -> PathBuf {
        match self {
            Self::Driver { id, folder, .. } => folder.join(format!(".tidepool-shipped-{id}")),
            Self::Worker { work_dir } => work_dir.join(".tidepool-shipped"),
        }
    }

    /// When a file in a user's folder was last written. It goes by the file system's clock, which may not be ours.
    pub fn newest_foreign_file(&self) -> Option<SystemTime> {
        if !self.is_users_folder() {
            return None;
        }
        let entries = self.folder().read_dir().ok()?.flatten();
        entries.filter_map(|entry| modified(&entry.path())).max()
    }

    /// A driver's files are left out unless they have been written since `inherited_until`.
    pub fn look(
        &self,
        inherited_until: Option<SystemTime>,
        is_stopping: bool,
        now: Timestamp,
    ) -> Vec<Source> {
        match self {
            Self::Driver { id, name, user, folder, is_scratch } => {
                let may_run = !is_stopping
                    || processes()
                        .iter()
                        .any(|process| ["java", "bash", INSTALLED_NAME].contains(&process.name.as_str()));
                let folder = DriverFolder { root: folder, is_scratch: *is_scratch, inherited_until };
                folder.look(
                    Run { name: name.clone(), user: user.clone(), ..Run::new(id.clone(), now) },
                    may_run,
                )
            }
            Self::Worker { work_dir } => executors(work_dir, now),
        }
    }
}

fn open(folder: &Path) -> io::Result<OwnedFd> {
    Ok(std::fs::File::open(folder)?.into())
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().ok()?.modified().ok()
}

struct DriverFolder<'a> {
    root: &'a Path,
    is_scratch: bool,
    inherited_until: Option<SystemTime>,
}

impl DriverFolder<'_> {
    fn is_inherited(&self, name: &str) -> bool {
        let Some(until) = self.inherited_until else { return false };
        modified(&self.root.join(name)).is_some_and(|time| time <= until)
    }

    fn end(&self, folder: &OwnedFd) -> Option<End> {
        if self.is_inherited("end") {
            return None;
        }
        let bytes = files::head(files::open_regular(folder, "end").ok()?, 8 << 10).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let (code, message) = text.split_once('\n')?;
        let message = printable(&Failure::from_message(message).exception, 300);
        Some(End { exit_code: code.trim().parse().ok(), message })
    }

    fn file(&self, stream: Id, name: &str, is_live: bool) -> Option<File> {
        if self.is_inherited(name) {
            return None;
        }
        // An agent that starts again reads a profile from its start, in order to add to it.
        let is_scratch = self.is_scratch && !runs::is_profile(&stream);
        let root = self.root.into();
        let name = name.into();
        Some(File { stream, executor: None, is_live, root, folders: Vec::new(), name, is_scratch })
    }

    /// Its applications come first, so that they are whole when it is said to have ended.
    fn look(&self, mut note: Run, may_run: bool) -> Vec<Source> {
        let Ok(folder) = open(self.root) else { return Vec::new() };
        note.end = self.end(&folder).or((!may_run).then(End::default));
        let is_live = note.end.is_none();
        let application = |name: String| {
            let id = name.trim_end_matches(".inprogress");
            // A dot would be that of a codec.
            if !id.starts_with("app-") || id.contains('.') {
                return None;
            }
            let run = Run::new(id.parse().ok()?, note.seen);
            let run = Run { driver: Some(note.id.clone()), end: note.end.clone(), ..run };
            Some(Source { note: run, files: vec![self.file(runs::events(), &name, is_live)?], is_live })
        };
        let mut sources: Vec<_> = names(&folder).filter_map(application).collect();
        note.applications = sources.iter().map(|source| source.note.id.clone()).collect();
        let output = self.file(runs::driver(), "output", is_live);
        let profile = self.file(runs::drivers_profile(), continuous_profile::FILE, is_live);
        sources.push(Source { note, files: [output, profile].into_iter().flatten().collect(), is_live });
        sources
    }
}

fn executors(root: &Path, now: Timestamp) -> Vec<Source> {
    let ids = |folder: &OwnedFd| Vec::from_iter(names(folder).filter_map(|name| name.parse::<Id>().ok()));
    let Ok(work_dir) = open(root) else { return Vec::new() };
    let mut sources = BTreeMap::new();
    for application in ids(&work_dir).into_iter().filter(|id| !id.as_str().starts_with("driver-")) {
        let mut files = Vec::new();
        for executor in subdirectory(&work_dir, &application).iter().flat_map(ids) {
            for (kind, name) in
                [("stdout", "stdout"), ("stderr", "stderr"), ("profile", continuous_profile::FILE)]
            {
                let Ok(stream) = format!("{executor}.{kind}").parse() else { continue };
                files.push(File {
                    stream,
                    executor: executor.as_str().parse().ok(),
                    is_live: false,
                    root: root.into(),
                    folders: vec![application.clone(), executor.clone()],
                    name: name.into(),
                    is_scratch: false,
                });
            }
        }
        sources
            .insert(application.clone(), Source { note: Run::new(application, now), files, is_live: false });
    }
    for process in processes().into_iter().filter(|process| process.name == "java") {
        let arguments = process.arguments().unwrap_or_default();
        let Identity {
            role: Role::Executor, application: Some(application), executor: Some(executor), ..
        } = identify(&arguments)
        else {
            continue;
        };
        let Some(source) = sources.get_mut(&application) else { continue };
        let cores =
            arguments.windows(2).find(|pair| pair[0] == "--cores").and_then(|pair| pair[1].parse().ok());
        let age = Duration::from_secs(process.times().map_or(0, |times| times.age_seconds.round() as u64));
        let held = (age.as_secs() as u32).saturating_mul(cores.unwrap_or(1));
        if let Ok(number) = executor.as_str().parse() {
            source.note.core_seconds.insert(number, held);
        }
        source.note.started = source.note.started.min(now - age);
        source.is_live = true;
        for file in source.files.iter_mut().filter(|file| file.folders.last() == Some(&executor)) {
            file.is_live = true;
        }
    }
    sources.into_values().collect()
}

impl File {
    fn folder(&self) -> io::Result<OwnedFd> {
        self.folders.iter().try_fold(open(&self.root)?, subdirectory)
    }

    /// The next piece, where it ends, and whether there is more. Output comes in whole lines, and nothing with its secrets.
    pub fn read(&self, known: Option<Position>) -> io::Result<(Vec<u8>, Position, bool)> {
        let folder = self.folder()?;
        if self.stream != runs::events() {
            let piece = logs::next_piece(&folder, &self.name, known, (None, self.is_live), MAX_PIECE)?;
            return Ok((piece.text.into(), piece.position, piece.more));
        }
        let mut file = files::open_regular(&folder, &self.name)?;
        let (_, offset) = known.unwrap_or_default();
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = files::head(file, MAX_PIECE)?;
        let is_full = bytes.len() == MAX_PIECE;
        // A URL that was cut in two would not be masked, so the piece ends where none can.
        if is_full || self.is_live {
            let end = bytes.iter().rposition(|byte| b"\n\" ".contains(byte));
            bytes.truncate(end.map_or(if is_full { MAX_PIECE } else { 0 }, |at| at + 1));
        }
        mask_urls(&mut bytes);
        let end = offset + bytes.len() as u64;
        Ok((bytes, (0, end), is_full))
    }

    pub fn has_rolled_since(&self, known: Option<Position>) -> bool {
        let Some((inode, _)) = known.filter(|_| self.stream != runs::events()) else { return false };
        let stat = |folder| rustix::fs::statat(folder, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok();
        self.folder().ok().and_then(stat).is_some_and(|stat| stat.st_ino != inode)
    }

    /// `None` unless it is a scratch file.
    fn own_length(&self) -> Option<u64> {
        if !self.is_scratch {
            return None;
        }
        let folder = self.folder().ok()?;
        Some(rustix::fs::statat(folder, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_size as u64)
    }

    pub fn backlog(&self, read: u64) -> u64 {
        self.own_length().unwrap_or(0).saturating_sub(read)
    }

    /// Gives back the space of so many of a scratch file's first bytes, where the file system can.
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
