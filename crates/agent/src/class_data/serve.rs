//! Hands out a master's archives, in answer to the requests of `tidepool_launcher::download`.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tidepool_launcher::download::TIMEOUT;
use tidepool_wire::key::is_same;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::ARCHIVES;
use crate::files;

/// Of each. In a burst some callers then get theirs in time, and not all of them a part.
const AT_ONCE: usize = 4;
const LONGEST_REQUEST: u64 = 128;

struct Shelf {
    folder: PathBuf,
    /// What callers must present, unless the cluster is open.
    key: Option<String>,
    turns: [Semaphore; ARCHIVES.len()],
}

pub async fn serve(folder: PathBuf, key: Option<String>, listen: SocketAddr) {
    match TcpListener::bind(listen).await {
        Ok(listener) => hand_out(listener, folder, key).await,
        Err(error) => tracing::warn!("JVMs will start without class-data archives: {listen}: {error}"),
    }
}

async fn hand_out(mut listener: TcpListener, folder: PathBuf, key: Option<String>) {
    let shelf = Arc::new(Shelf { folder, key, turns: ARCHIVES.map(|_| Semaphore::new(AT_ONCE)) });
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        tokio::spawn(tokio::time::timeout(TIMEOUT, send(stream, shelf.clone())));
    }
}

async fn send(mut stream: TcpStream, shelf: Arc<Shelf>) -> io::Result<()> {
    let mut request = String::new();
    BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut request).await?;
    let (name, given) = request.trim_end().split_once(' ').unwrap_or((request.trim_end(), ""));
    if shelf.key.as_ref().is_some_and(|key| !is_same(given, key)) {
        return Ok(());
    }
    let Some(at) = ARCHIVES.iter().position(|known| *known == name) else { return Ok(()) };
    let file = files::open_regular(rustix::fs::CWD, shelf.folder.join(name))?;
    stream.write_all(format!("{}\n", file.metadata()?.len()).as_bytes()).await?;
    let _turn = shelf.turns[at].acquire().await;
    let next = || Ok(rustix::fs::sendfile(&stream, &file, None, 1 << 20)?);
    while stream.async_io(Interest::WRITABLE, next).await? > 0 {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_finished_archive_is_handed_out_and_only_for_the_key() {
        let (folder, bytes) = (tempfile::tempdir().unwrap(), "x".repeat(3 << 20));
        for name in ["worker", "job.part", "log"] {
            std::fs::write(folder.path().join(name), &bytes).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(hand_out(listener, folder.path().into(), Some("k1".into())));
        for (name, expected) in [
            ("worker k1", format!("3145728\n{bytes}")),
            ("worker", "".into()),
            ("worker k2", "".into()),
            ("job k1", "".into()),
            ("log k1", "".into()),
            ("./worker k1", "".into()),
        ] {
            let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(format!("{name}\n").as_bytes()).await.unwrap();
            stream.read_to_string(&mut reply).await.unwrap();
            assert!(reply == expected, "{name}");
        }
    }
}
