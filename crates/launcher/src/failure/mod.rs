//! Why a driver failed. The launcher finds that in the driver's output, and leaves it as the container's last message.

mod finder;
mod line;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::finder::Finder;

/// A running pod may be of an earlier release than its operator, so the names in its JSON must stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    /// The exception with its root cause. It is empty if the driver showed none.
    pub exception: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The program is not where the spec says.
    NoMain,
    /// The submitter did not finish copying the job's files.
    NoUpload,
    /// The jar names no main class.
    NoMainClass,
    MainClassNotFound,
    DriverOutOfHeap,
    DriverPythonOutOfMemory,
    ExecutorOutOfHeap,
    /// An executor got SIGKILL, which is usually the kernel's answer to a lack of memory.
    ExecutorKilled,
    ExecutorPythonOutOfMemory,
    /// A task's Python process vanished, which is also how the kernel's kill looks.
    ExecutorPythonCrashed,
    #[default]
    #[serde(other)]
    Other,
}

impl Failure {
    pub fn of(kind: Kind) -> Self {
        Self { kind, exception: String::new() }
    }

    pub fn other(exception: impl Into<String>) -> Self {
        Self { kind: Kind::Other, exception: exception.into() }
    }

    pub fn to_message(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Reads a container's last message. Without the launcher, that is an exception or the end of the log.
    pub fn from_message(message: &str) -> Self {
        if let Ok(failure) = serde_json::from_str(message) {
            return failure;
        }
        let message = message.replace(crate::plan::ERROR_MARK, "");
        let mut finder = Finder::default();
        finder.read(message.as_bytes());
        if let Some(failure) = Finder::conclude([&mut finder]) {
            return failure;
        }
        match message.trim() {
            // A driver that the previous release started says these two.
            "tidepool: no main" => Self::of(Kind::NoMain),
            "tidepool: no upload" => Self::of(Kind::NoUpload),
            // The container runtime's own complaints are one line, as is an exception that was noted by itself.
            line if !line.contains('\n') => Self { kind: Kind::of(line, false), exception: line.into() },
            _ => Self::default(),
        }
    }
}

impl Kind {
    /// Spark reports these only as text. This is the one place that reads it.
    fn of(exception: &str, is_from_task: bool) -> Self {
        let has = |part| exception.contains(part);
        let class = exception.split(':').next().unwrap_or_default();
        let is_out_of_heap = has("OutOfMemoryError") && !has("native thread");
        let is_python_out_of_memory = class.ends_with("MemoryError") && !class.ends_with("OutOfMemoryError");
        match is_from_task {
            // 52 is the code with which Spark ends a JVM after an OutOfMemoryError.
            true if is_out_of_heap || has("Command exited with code 52") => Self::ExecutorOutOfHeap,
            true if has("Command exited with code 137") => Self::ExecutorKilled,
            true if is_python_out_of_memory => Self::ExecutorPythonOutOfMemory,
            true if has("Python worker exited unexpectedly") => Self::ExecutorPythonCrashed,
            false if is_out_of_heap => Self::DriverOutOfHeap,
            false if is_python_out_of_memory => Self::DriverPythonOutOfMemory,
            false if has("No main class set") || has("Failed to get main class") => Self::NoMainClass,
            false if exception.starts_with("Error: Failed to load class") => Self::MainClassNotFound,
            false if has("specify Spark Connect jars") => Self::MainClassNotFound,
            _ => Self::Other,
        }
    }
}
