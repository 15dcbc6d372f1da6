//! The one request that the library makes of the device plugin.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::Path,
    time::Duration,
};

use crate::{Error, Result};

pub const SOCKET: &str = "daemon.sock";
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_REPLY: u64 = 4096;

/// Has the daemon raise this process's lock limit, and returns the new limit.
pub fn raise_lock_limit(folder: &Path) -> Result<u64> {
    let failed = |reason| Error::Daemon { socket: folder.join(SOCKET), reason };
    let reply = ask(folder).map_err(|error| failed(error.to_string()))?;
    match reply.strip_suffix('\n').and_then(|line| line.split_once(' ')) {
        Some(("ok", bytes)) if let Ok(bytes) = bytes.parse() => Ok(bytes),
        Some(("error", text)) => Err(failed(text.to_owned())),
        _ => Err(failed(format!("it answered {reply:?}"))),
    }
}

fn ask(folder: &Path) -> io::Result<String> {
    // A socket's path may have 107 bytes at most, and the folder's may be longer.
    let folder = std::fs::File::open(folder)?;
    let mut stream = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"memlock\n")?;
    let mut reply = String::new();
    BufReader::new(stream.take(LONGEST_REPLY)).read_line(&mut reply)?;
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::net::UnixListener, thread};

    use super::*;

    fn answered_with(reply: &'static str) -> Result<u64> {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join(SOCKET)).unwrap();
        thread::scope(|threads| {
            threads.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                let mut request = [0; 8];
                stream.read_exact(&mut request).unwrap();
                assert_eq!(&request, b"memlock\n");
                stream.write_all(reply.as_bytes()).unwrap();
            });
            raise_lock_limit(folder.path())
        })
    }

    #[test]
    fn granted_limit_is_returned() {
        assert_eq!(answered_with("ok 67108864\n").unwrap(), 64 << 20);
    }

    #[test]
    fn refusal_keeps_the_daemons_words() {
        let error = answered_with("error the tenancy has ended\n").unwrap_err();
        assert!(error.to_string().contains("the tenancy has ended"), "{error}");
    }

    #[test]
    fn garbled_or_cut_reply_is_no_grant() {
        for reply in ["", "ok 671", "ok lots\n", "hello\n"] {
            assert!(matches!(answered_with(reply), Err(Error::Daemon { .. })), "{reply:?}");
        }
    }
}
