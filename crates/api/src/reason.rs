//! The typed reasons behind decisions. The same values feed events, conditions, metrics and the CLI.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

/// What a worker is doing, and so why it stays.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString, IntoStaticStr,
)]
pub enum WorkerState {
    Pending,
    Stuck,
    Starting,
    Idle,
    /// Idle, and kept so that the logs of a failed job can be read.
    KeepsLogs,
    Busy,
    HoldsShuffle,
    Unknown,
    Draining,
    Ended,
    Terminating,
}

impl WorkerState {
    pub fn explain(self) -> &'static str {
        match self {
            Self::Pending => "waits for a node",
            Self::Stuck => "its container cannot start",
            Self::Starting => "not yet registered with the master",
            Self::Idle => "kept by the window, headroom, min or minFreeWorkers",
            Self::KeepsLogs => "idle; kept for ten minutes after a job failed, so that its logs can be read",
            Self::Busy => "runs an executor or a driver",
            Self::HoldsShuffle => "holds shuffle files of a live application",
            Self::Unknown => "the master does not vouch for it, and unknown is not idle",
            Self::Draining => {
                "fenced: goes when its work and shuffle files are done, and its output is shipped"
            }
            Self::Ended => "its process ended, so the pod is being removed",
            Self::Terminating => "its pod is being deleted",
        }
    }
}

/// Why a pod is stopped.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    EnumIter,
    IntoStaticStr,
    Serialize,
    Deserialize,
)]
pub enum Cause {
    /// The group has more workers than slots.
    Surplus,
    /// Another cluster has the better claim to the room.
    GivenBack,
    Outdated,
    /// Its node is cordoned, or it has the drain annotation.
    Drain,
    /// A queue's guarantee is being restored.
    Reclaim,
    /// The cluster is suspended or deleted.
    Shutdown,
    StartTimeout,
    /// The time that a person allowed for a drain is up.
    DrainTimeout,
    Ended,
}

/// The reason of a condition, of an entry in `status.waiting`, or of an Application's phase. A variant's name is what
/// users see and what statuses store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
pub enum Reason {
    // Ready
    Running,
    InvalidSpec,
    NameTaken,
    ApplyFailed,
    MasterStarting,
    Suspended,
    Deleting,
    NodeLost,
    UnsupportedNetwork,
    // Observed
    Current,
    MasterDown,
    MasterUnreachable,
    MasterSlow,
    MasterNotAlive,
    BadReply,
    TooManyApplications,
    StaleCache,
    // Limited, and waiting
    None,
    MaxWorkers,
    CreateRefused,
    WorkersFailing,
    Unschedulable,
    StartTimeout,
    Paused,
    DriversHoldRoom,
    // Limited, and waiting: the allocator's limit that binds
    QueueLimit,
    FairShare,
    NoRoom,
    QueueMissing,
    QueueForbidden,
    QueueNotReady,
    Syncing,
    // Waiting only
    WorkersStarting,
    ExecutorTooLarge,
    Uncapped,
    BehindUncapped,
    WorkerUnused,
    BarrierWaiting,
    ExecutorsFailing,
    MaxDrivers,
    Straggler,
    Unreadable,
    // Progressing
    UpToDate,
    Updating,
    WaitingForIdle,
    Draining,
    UpdateFailing,
    // Recoverable
    Storage,
    NoStorage,
    // Authenticated
    Closed,
    ClientWithoutSecret,
    Open,
    Disabled,
    // Gateway
    GatewayStarting,
    GatewayUnreachable,
    // Connect
    Asleep,
    Waking,
    Awake,
    BadSecret,
    NoConnectServer,
    ServerFailed,
    // History, which also has some of those
    ArchiveFailed,
    // Warehouse, likewise
    External,
    MetastoreFailed,
    MetastoreUnreachable,
    NotShared,
    // An Application that waits
    ClusterMissing,
    ClusterNotReady,
    ConfigMapMissing,
    DriverPending,
    DriverTooLarge,
    InstallingPackages,
    Interrupted,
    PreviousDriverRuns,
    Queued,
    Restarting,
    Retrying,
    // One that runs
    HoldsNode,
    NoExecutors,
    // A schedule, and the runs that it ends
    RunActive,
    RunsMissed,
    RunsWaiting,
    SpecChanged,
    Superseded,
    // An Application whose `ttl` is ignored
    Tracked,
    // One with a password in its spec
    SecretInSpec,
    // One with settings for another cluster manager
    NoEffect,
    // One that has ended
    Cancelled,
    ClusterDeleted,
    ClusterSuspended,
    Completed,
    DeadlineExceeded,
    DriverFailed,
    DriverLost,
    MainNotFound,
    MasterLost,
    NoMainClass,
    NoRetryLeft,
    OOMKilled,
    PackagesFailed,
    UploadMissing,
}

/// A reason with its sentence for people. The sentence must not change while nothing else does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn because(self, message: impl AsRef<str>) -> Explanation {
        Explanation { reason: self, message: tidepool_common::text::printable(message.as_ref(), 900) }
    }
}

impl Explanation {
    /// Why a cluster is not ready, as its Applications are told.
    pub fn of_cluster(&self, name: &str) -> Self {
        Reason::ClusterNotReady.because(format!(
            "cluster {name} is not ready ({}): {}",
            self.reason.name(),
            self.message
        ))
    }
}
