//! Gets a class-data archive from the master's agent. A driver's launcher does this, and a worker's agent.
//!
//! The request is a line with the archive's name, and the key if there is one. The answer is a line with the size, and
//! then the bytes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

/// In a burst, a caller waits this long for its turn.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// An archive that the master has, and is about to send.
pub struct Download {
    path: PathBuf,
    size: u64,
    answer: BufReader<TcpStream>,
}

impl Download {
    /// Asks for the archive that belongs at `path`.
    pub fn begin(server: &str, key: Option<&str>, path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().display();
        let request = key.map_or_else(|| format!("{name}\n"), |key| format!("{name} {key}\n"));
        let mut server = TcpStream::connect(server)?;
        server.set_read_timeout(Some(TIMEOUT))?;
        server.write_all(request.as_bytes())?;
        let mut answer = BufReader::with_capacity(256 << 10, server);
        let mut size = String::new();
        answer.by_ref().take(32).read_line(&mut size)?;
        Ok(Self { path: path.into(), size: size.trim_end().parse()?, answer })
    }

    /// The archive appears only when it is whole.
    pub fn finish(mut self) -> Result<()> {
        let partial = self.path.with_extension("part");
        let received = io::copy(&mut self.answer, &mut File::create(&partial)?)?;
        ensure!(received == self.size, "got {received} of {} bytes", self.size);
        Ok(fs::rename(partial, self.path)?)
    }
}

/// A worker's agent makes this file when it has asked in vain, so that no JVM waits for that archive.
pub fn unavailable_marker(archive: &Path) -> PathBuf {
    archive.with_extension("unavailable")
}
