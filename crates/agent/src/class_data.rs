//! Hands out a master's class-data archives. A caller sends a line with a name, and gets a line with
//! the size and then the bytes.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::files;

const ARCHIVES: [&str; 2] = ["worker", "job"];
/// Of each. In a burst some callers then get theirs in time, and not all of them a part.
const AT_ONCE: usize = 4;
/// As long as the most patient caller waits.
const TIMEOUT: Duration = Duration::from_secs(120);

pub async fn serve(folder: PathBuf, listen: SocketAddr) {
    match TcpListener::bind(listen).await {
        Ok(listener) => hand_out(listener, folder).await,
        Err(error) => tracing::warn!("JVMs will start without class-data archives: {listen}: {error}"),
    }
}

async fn hand_out(mut listener: TcpListener, folder: PathBuf) {
    let shared = Arc::new((folder, ARCHIVES.map(|_| Semaphore::new(AT_ONCE))));
    loop {
        let ((stream, _), shared) = (axum::serve::Listener::accept(&mut listener).await, shared.clone());
        tokio::spawn(tokio::time::timeout(TIMEOUT, async move { send(stream, &shared.0, &shared.1).await }));
    }
}

async fn send(mut stream: TcpStream, folder: &Path, turns: &[Semaphore]) -> io::Result<()> {
    let mut name = String::new();
    BufReader::new((&mut stream).take(16)).read_line(&mut name).await?;
    let Some(at) = ARCHIVES.iter().position(|known| *known == name.trim_end()) else { return Ok(()) };
    let file = files::open_regular(rustix::fs::CWD, folder.join(ARCHIVES[at]))?;
    stream.write_all(format!("{}\n", file.metadata()?.len()).as_bytes()).await?;
    let _turn = turns[at].acquire().await;
    let next = || Ok(rustix::fs::sendfile(&stream, &file, None, 1 << 20)?);
    while stream.async_io(Interest::WRITABLE, next).await? > 0 {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_finished_archive_is_handed_out() {
        let (folder, bytes) = (tempfile::tempdir().unwrap(), "x".repeat(3 << 20));
        for name in ["worker", "job.part", "log"] {
            std::fs::write(folder.path().join(name), &bytes).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(hand_out(listener, folder.path().into()));
        for (name, expected) in [
            ("worker", format!("3145728\n{bytes}")),
            ("job", "".into()),
            ("log", "".into()),
            ("./worker", "".into()),
        ] {
            let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(format!("{name}\n").as_bytes()).await.unwrap();
            stream.read_to_string(&mut reply).await.unwrap();
            assert!(reply == expected, "{name}");
        }
    }
}
