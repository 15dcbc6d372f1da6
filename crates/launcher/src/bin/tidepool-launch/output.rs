//! Passes a driver's two streams on, [without secrets](Mask), and looks through them for the cause of its failure.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Child;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tidepool_launcher::failure::{Failure, Finder};
use tidepool_launcher::plan::ERROR_MARK;

use crate::mask::{Mask, complete_length};

/// A process that the job has left behind may keep the pipes open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Output {
    finders: Arc<Mutex<[Finder; 2]>>,
    /// Nothing is sent. It disconnects when both streams have ended.
    ended: Receiver<()>,
}

/// The way of one stream.
struct Relay {
    onward: File,
    kept: Option<File>,
    finders: Arc<Mutex<[Finder; 2]>>,
    index: usize,
    mask: Mask,
    is_mid_line: bool,
    _running: Sender<()>,
}

impl Output {
    /// Takes the pipes of `child`. Both streams are also appended to `kept_file`.
    pub fn follow(child: &mut Child, kept_file: Option<&Path>) -> Result<Self> {
        let finders = Arc::new(Mutex::default());
        let (running, ended) = mpsc::channel();
        let relay = |index, mask, onward| Relay {
            onward: File::from(onward),
            // The archive must not fail a job, as on a full disk it could.
            kept: kept_file.and_then(|path| File::options().append(true).create(true).open(path).ok()),
            finders: Arc::clone(&finders),
            index,
            mask,
            is_mid_line: false,
            _running: running.clone(),
        };
        relay(0, Mask::for_output(), io::stdout().as_fd().try_clone_to_owned()?)
            .start(child.stdout.take().context("no pipe")?);
        relay(1, Mask::Log, io::stderr().as_fd().try_clone_to_owned()?)
            .start(child.stderr.take().context("no pipe")?);
        Ok(Self { finders, ended })
    }

    /// Waits for the rest of the output of a driver that has ended.
    pub fn finish(self) -> Option<Failure> {
        self.ended.recv_timeout(DRAIN_TIMEOUT).ok();
        Finder::conclude(self.finders.lock().ok()?.each_mut())
    }
}

impl Relay {
    fn start(self, pipe: impl Read + Send + 'static) {
        std::thread::spawn(move || self.run(pipe));
    }

    fn run(mut self, mut pipe: impl Read) {
        let mut buffer = vec![0; 64 << 10];
        let mut held = 0;
        while let Ok(length @ 1..) = pipe.read(&mut buffer[held..]) {
            let filled = held + length;
            let complete = complete_length(&buffer[..filled]);
            self.pass_on(&mut buffer[..complete]);
            buffer.copy_within(complete..filled, 0);
            held = filled - complete;
        }
        self.pass_on(&mut buffer[..held]);
        if self.is_mid_line && matches!(self.mask, Mask::Log) {
            self.onward.write_all(&marked(b"\n")).ok();
        }
    }

    fn pass_on(&mut self, bytes: &mut [u8]) {
        self.mask.apply(bytes);
        self.is_mid_line = bytes.last().map_or(self.is_mid_line, |last| *last != b'\n');
        // The pipe is read on whatever fails here, or the driver would block.
        match self.mask {
            Mask::Log => self.onward.write_all(&marked(bytes)).ok(),
            Mask::Given(_) => self.onward.write_all(bytes).ok(),
        };
        if let Some(kept) = &mut self.kept {
            kept.write_all(bytes).ok();
        }
        if let Ok(mut finders) = self.finders.lock() {
            finders[self.index].read(bytes);
        }
    }
}

/// A line of the launcher's own, among Spark's log.
pub fn say(line: &str) {
    eprintln!("{line}{ERROR_MARK}");
}

fn marked(bytes: &[u8]) -> Vec<u8> {
    let ending = format!("{ERROR_MARK}\n");
    Vec::from_iter(bytes.split(|byte| *byte == b'\n')).join(ending.as_bytes())
}
