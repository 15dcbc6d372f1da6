//! Ships a pod's output, event logs and profiles to its cluster's archive, as they are written.
//!
//! It has a thread of its own from the start, so neither a slow archive nor a slow name server holds up the rest.

mod checkpoint;
mod link;
mod shipper;
mod source;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use tidepool_wire::Id;
use tidepool_wire::runs::PERIOD;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::link::Link;
use self::shipper::Shipper;
use self::source::Subject;
use super::continuous_profile;

/// How long a pod that is going waits for the archive. Its grace period is 30 s.
const HANDOVER: Duration = Duration::from_secs(20);
/// After that, how long it tries to tell the archive what is missing.
const LAST_NOTE_TIMEOUT: Duration = Duration::from_secs(5);
const HANDOVER_POLL_PERIOD: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// Ship output to the archive at this address, which is in the Secret <cluster>-client
    #[arg(long, value_name = "URL", env = "TIDEPOOL_ARCHIVE", hide_env_values = true)]
    archive: Option<hyper::Uri>,
    /// In a driver's pod: a name for this run that no other has
    #[arg(long, value_name = "ID", env = "TIDEPOOL_DRIVER", requires = "driver_dir")]
    driver: Option<Id>,
    /// The name by which people find that run
    #[arg(long, value_name = "NAME", env = "TIDEPOOL_DRIVER_NAME", default_value = "")]
    driver_name: String,
    /// Who that run is for
    #[arg(long, value_name = "NAME", env = "TIDEPOOL_DRIVER_USER", default_value = "")]
    driver_user: String,
    /// Its spark.eventLog.dir, which may also have the files `output` and `end`. Only files that are written after the agent's start are shipped
    #[arg(long, value_name = "DIR", env = "TIDEPOOL_DRIVER_DIR", requires = "driver")]
    driver_dir: Option<PathBuf>,
    /// That folder is only for the agent: ship every file in it, and erase what has been shipped to free the disk
    #[arg(long, env = "TIDEPOOL_DRIVER_DIR_IS_SCRATCH", requires = "driver_dir")]
    driver_dir_is_scratch: bool,
}

/// The thread that ships.
pub struct Shipping {
    thread: JoinHandle<()>,
    stop: CancellationToken,
    ended: CancellationToken,
    pub has_unshipped_output: Arc<AtomicBool>,
}

impl Options {
    /// `None` if this pod has nothing to ship, or nowhere to ship it.
    pub fn start(self, work_dir: Option<PathBuf>) -> Result<Option<Shipping>> {
        let Some(url) = self.archive else { return Ok(None) };
        let subject = match (self.driver.zip(self.driver_dir), work_dir) {
            (Some((id, folder)), _) => Subject::Driver {
                id,
                name: self.driver_name,
                user: self.driver_user,
                folder,
                is_scratch: self.driver_dir_is_scratch,
            },
            (None, Some(work_dir)) => Subject::Worker { work_dir },
            (None, None) => return Ok(None),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let stop = CancellationToken::new();
        let ended = CancellationToken::new();
        let has_unshipped_output = Arc::new(AtomicBool::new(true));
        let sampler = continuous_profile::sample(subject.role(), subject.folder().into(), stop.clone());
        let job = Job {
            shipper: Shipper::open(Link::new(url, subject.driver()), subject),
            stop: stop.clone(),
            has_unshipped_output: has_unshipped_output.clone(),
        };
        let on_end = ended.clone().drop_guard();
        let thread = std::thread::Builder::new().spawn(move || {
            let _on_end = on_end;
            runtime.block_on(job.run(sampler, HANDOVER));
        })?;
        Ok(Some(Shipping { thread, stop, ended, has_unshipped_output }))
    }
}

impl Shipping {
    /// Before [`Self::hand_over`], only a panic ends the thread.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Returns when the rest has been shipped, or the thread has had its time. A panic of the thread becomes the
    /// caller's, so that the agent is started again.
    pub async fn hand_over(self) {
        self.stop.cancel();
        // A name server that hangs can hold the thread past its own deadlines.
        if timeout(HANDOVER + LAST_NOTE_TIMEOUT, self.ended.cancelled()).await.is_ok()
            && let Err(panic) = self.thread.join()
        {
            std::panic::resume_unwind(panic);
        }
    }
}

struct Job {
    shipper: Shipper,
    stop: CancellationToken,
    has_unshipped_output: Arc<AtomicBool>,
}

impl Job {
    /// Ships until `stop` is cancelled and the rest is handed over, or `handover` has passed since.
    async fn run(mut self, sampler: impl Future<Output = ()> + Send + 'static, handover: Duration) {
        let stop = self.stop.clone();
        let deadline = async {
            stop.cancelled().await;
            sleep(handover).await;
        };
        let is_whole = tokio::select! {
            () = self.ship_to_the_end(tokio::spawn(sampler)) => true,
            () = deadline => false,
        };
        if !is_whole {
            tracing::warn!("the archive has not taken everything within {handover:?}, so the rest is lost");
            // If this fails too, the missing end tells the same.
            let _ = timeout(LAST_NOTE_TIMEOUT, self.shipper.give_up()).await;
        }
        self.shipper.finish();
    }

    async fn ship_to_the_end(&mut self, sampler: tokio::task::JoinHandle<()>) {
        let mut sampler = Some(sampler);
        let mut last_error = None;
        loop {
            let is_stopping = self.stop.is_cancelled();
            // The profiles are whole once it has ended.
            if is_stopping && let Some(sampler) = sampler.take() {
                let _ = sampler.await;
            }
            let sources = self.shipper.look(is_stopping);
            let is_live = sources.iter().any(|source| source.is_live);
            self.has_unshipped_output.fetch_or(is_live, Ordering::Relaxed);
            self.shipper.is_in_a_hurry = is_stopping;
            let has_more = self.shipper.turn(&sources).await;
            let is_done = !is_live && matches!(has_more, Ok(false));
            self.has_unshipped_output.store(!is_done, Ordering::Relaxed);

            let error = has_more.as_ref().err().map(|error| format!("{error:#}"));
            if let Some(message) = &error
                && error != last_error
            {
                tracing::warn!("cannot ship: {message}");
            }
            last_error = error;
            match has_more {
                Ok(true) => {}
                _ if is_stopping && is_done => return,
                _ if is_stopping => sleep(HANDOVER_POLL_PERIOD).await,
                _ => _ = self.stop.run_until_cancelled(sleep(PERIOD)).await,
            }
        }
    }
}
