//! Raises the lock limit of a tenancy's processes, which no setting of a non-root pod can do.
//!
//! The library connects to the tenancy's socket and writes `memlock\n`. We answer `ok <bytes>\n` or
//! `error <text>\n`. The caller chooses neither the process nor the amount, and asking twice adds nothing.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use prometheus::IntCounterVec;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, pidfd_open, prlimit};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;
use tracing::debug;

use crate::metrics::outcome;
use crate::processes;
use crate::unit::MIB;

/// Queue pairs and completion queues are locked memory too.
const HEADROOM: u64 = 16 * MIB;
/// With these bounds, a tenant that floods its socket delays only itself.
const CALLERS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn limit(pool_bytes: u64, registrations: u64) -> u64 {
    pool_bytes * registrations + HEADROOM
}

/// Answers on one tenancy's socket until it is dropped.
pub struct Server(JoinHandle<()>);

impl Server {
    pub fn spawn(
        listener: std::os::unix::net::UnixListener,
        tenancy: String,
        limit: u64,
        requests: IntCounterVec,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        Ok(Self(tokio::spawn(async move {
            let (tenancy, requests) = (&tenancy, &requests);
            let callers = futures::stream::poll_fn(|context| listener.poll_accept(context).map(Some));
            let serve = |caller: io::Result<(UnixStream, _)>| async move {
                let Ok((mut stream, _)) = caller else { return tokio::time::sleep(TIMEOUT).await };
                let result = answer(&mut stream, tenancy, limit).await;
                requests.with_label_values(&[outcome(&result)]).inc();
                let reply =
                    result.map_or_else(|error| format!("error {error:#}\n"), |set| format!("ok {set}\n"));
                // A caller that has hung up needs no answer.
                let _ = stream.write_all(reply.as_bytes()).await;
                debug!(tenancy, reply = reply.trim_end(), "answered a request for a lock limit");
            };
            callers.for_each_concurrent(CALLERS, serve).await;
        })))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn answer(stream: &mut UnixStream, tenancy: &str, limit: u64) -> Result<u64> {
    let mut line = Vec::new();
    let mut reader = BufReader::new((&mut *stream).take(64));
    tokio::time::timeout(TIMEOUT, reader.read_until(b'\n', &mut line)).await.context("no request came")??;
    ensure!(line == b"memlock\n", "unknown request; this daemon knows only `memlock`");
    let pid = stream.peer_cred()?.pid().and_then(Pid::from_raw);
    raise(
        pid.context("the device plugin cannot see this process; its pod needs `hostPID: true`")?,
        tenancy,
        limit,
    )
}

/// The PID is that of whoever connected, who may have ended and left it to another. So we pin whatever has it
/// now, require that to be a tenant, and see that it still lives just before we act.
fn raise(pid: Pid, tenancy: &str, limit: u64) -> Result<u64> {
    const ENDED: &str = "the process that connected has ended; connect from the one that registers";
    let process = pidfd_open(pid, PidfdFlags::empty()).context(ENDED)?;
    let (soft, hard) = processes::lock_limits(pid).context(ENDED)?;
    ensure!(
        processes::has_mounted(pid, tenancy) || processes::shares_our_mounts(pid),
        "the process that connected is not in this pool's container"
    );
    if soft >= limit {
        return Ok(soft);
    }
    let ended = poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default()))? > 0;
    ensure!(!ended, ENDED);
    let raised = Rlimit { current: Some(limit), maximum: (hard != u64::MAX).then_some(hard.max(limit)) };
    prlimit(Some(pid), Resource::Memlock, raised)
        .context("the device plugin may not raise this process's lock limit; it needs CAP_SYS_RESOURCE")?;
    Ok(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ask(request: &[u8], limit: u64) -> Result<u64> {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(request).await.unwrap();
        answer(&mut ours, "tenancy-0", limit).await
    }

    #[tokio::test]
    async fn a_limit_is_never_lowered() {
        let before = processes::lock_limits(rustix::process::getpid()).unwrap();
        assert_eq!(ask(b"memlock\n", 1).await.unwrap(), before.0);
        assert_eq!(processes::lock_limits(rustix::process::getpid()), Some(before));
    }

    #[tokio::test]
    async fn a_caller_cannot_name_an_amount_or_talk_for_ever() {
        for request in [&b"memlock 99999999999\n"[..], &[b'x'; 4096]] {
            assert!(ask(request, 1).await.unwrap_err().to_string().contains("unknown request"));
        }
    }

    #[test]
    fn a_process_that_has_ended_gets_nothing() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let error = raise(Pid::from_child(&child), "tenancy-0", 1).unwrap_err();
        assert!(error.to_string().contains("has ended"), "{error}");
    }
}
