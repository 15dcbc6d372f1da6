//! Starting processes, and waiting for them.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGTERM};
use signal_hook::iterator::Signals;

/// What a shell reports for a process that SIGTERM has ended.
pub const TERMINATED: u8 = 143;

/// Catches SIGTERM from when it is made, so that none is lost while a child starts.
pub struct Supervisor {
    signals: Signals,
    is_stopping: bool,
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        Ok(Self { signals: Signals::new([SIGTERM, SIGCHLD])?, is_stopping: false })
    }

    /// Whether SIGTERM has come.
    pub fn is_stopping(&mut self) -> bool {
        self.is_stopping |= self.signals.pending().any(|signal| signal == SIGTERM);
        self.is_stopping
    }

    /// Passes SIGTERM on to `child` until that ends, and returns its exit code.
    pub fn wait(&mut self, child: &mut Child) -> Result<u8> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(exit_code(status));
            }
            if self.signals.wait().any(|signal| signal == SIGTERM) {
                self.is_stopping = true;
                terminate(child);
            }
        }
    }
}

/// A child that has ended already needs no signal, so an error means nothing.
pub fn terminate(child: &Child) {
    kill_process(Pid::from_child(child), Signal::TERM).ok();
}

/// A signal counts as a shell counts it.
fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}

/// Becomes `command`, and so returns only with an error.
pub fn exec(command: &mut Command) -> Result<u8> {
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Another run of this program.
pub fn launcher() -> Result<Command> {
    Ok(Command::new(std::env::current_exe()?))
}

/// Like [`launcher`], but the command returns at once. Its work goes on in an orphan, which the pod's first process
/// reaps. A child of ours would stay as a zombie, since we are about to become a JVM.
pub fn detached_launcher() -> Result<Command> {
    let mut command = launcher()?;
    command.arg("detach");
    Ok(command)
}

/// The middle process of [`detached_launcher`].
pub fn spawn_orphan(arguments: &[&str]) -> Result<()> {
    launcher()?.args(arguments).spawn()?;
    Ok(())
}

pub fn spark_home() -> PathBuf {
    std::env::var_os("SPARK_HOME").filter(|home| !home.is_empty()).unwrap_or("/opt/spark".into()).into()
}

/// The interpreter that Spark would choose, if no setting names one.
pub fn python() -> String {
    std::env::var(tidepool_launcher::plan::variable::PYTHON).unwrap_or("python3".into())
}
