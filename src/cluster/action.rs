//! Effects, as data.

use std::net::IpAddr;

use jiff::Timestamp;
use tidepool_api::labels::Labels;
use tidepool_api::reason::{Cause, Explanation, Reason, WorkerState};
use tidepool_api::valid::ImageAndAuth;
use tidepool_client::pods::{Intent, Role};

use super::access::BUDGET;
use super::children::Child;
use super::master::MasterPlan;
use super::packages::PackageSet;
use super::revision::RevisionId;
use super::shuffle::Sweep;
use crate::runtime::writer::{Outcome, Target};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// Any subset of them is safe, in any order, but for what an [`Action::Apply`] waits for.
    pub actions: Vec<Action>,
    /// What objects are built with.
    pub image_and_auth: ImageAndAuth,
    pub master: MasterPlan,
    pub protected: u32,
    /// After this, skip each action that [rests on the snapshot](Action::rests_on_snapshot).
    pub fresh_until: Option<Timestamp>,
    pub made: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Create or update this child, unless something that we do not own has its name. It waits for the
    /// children `after`, which the same plan creates.
    Apply {
        child: Child,
        after: Vec<Child>,
    },
    Remove {
        child: Child,
        uid: String,
    },
    /// Write the Cluster's Secrets again, in case one has been deleted.
    WriteSecrets,
    Create(NewWorker),
    /// Write a worker's state, and whether the disruption budget covers it.
    SetState {
        pod: Target,
        state: WorkerState,
        protected: bool,
        /// What the cluster autoscaler is to be told, if anything new.
        evictable: Option<bool>,
    },
    /// Record that the cluster's queue has taken a worker on.
    SetQueue {
        pod: Target,
    },
    /// Write its queue and the spec's labels, and take off those that the spec has dropped.
    SyncLabels {
        pod: Target,
        labels: Labels,
        dropped: Vec<String>,
    },
    /// Write an intent, or drop it.
    SetIntent {
        pod: Target,
        intent: Option<Intent>,
    },
    /// Write the intent and, only if that succeeds, fence the worker at the master.
    Fence {
        pod: Target,
        host: IpAddr,
        intent: Intent,
    },
    /// With a `resource_version`, the pod must not have changed at all since we looked.
    Delete {
        pod: Target,
        resource_version: Option<String>,
        cause: Cause,
    },
    /// Delete a pod on a lost node, without waiting for a kubelet to say that it has ended.
    ForceDelete {
        pod: Target,
    },
    InstallPackages(Box<PackageSet>),
    /// Create the pod that removes shuffle files from the shared path.
    Sweep(Sweep),
    /// Create the pod of the Connect server, the history server or the metastore, or delete it.
    CreateServer(Role),
    DeleteServer {
        pod: Target,
        /// If there is one, the pod must not have changed at all since we looked.
        resource_version: Option<String>,
    },
    /// Write the annotation with the revisions that have worked.
    SaveProven(String),
    /// Drop the finalizer of a deleted Cluster.
    RemoveFinalizer,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewWorker {
    pub revision: RevisionId,
    pub name: String,
    /// The fence of the worker that it stands in for.
    pub replaces: Option<String>,
    /// That granted it.
    pub queue: String,
}

pub type Outcomes<'a> = Vec<(&'a Action, Outcome)>;

impl Action {
    pub fn pod(&self) -> Option<&Target> {
        match self {
            Self::SetState { pod, .. }
            | Self::SetQueue { pod }
            | Self::SyncLabels { pod, .. }
            | Self::SetIntent { pod, .. }
            | Self::Fence { pod, .. }
            | Self::Delete { pod, .. }
            | Self::ForceDelete { pod }
            | Self::DeleteServer { pod, .. } => Some(pod),
            _ => None,
        }
    }

    /// Whether this is safe only as long as the snapshot behind it is fresh.
    pub fn rests_on_snapshot(&self) -> bool {
        match self {
            Self::Fence { .. } => true,
            Self::Delete { resource_version, cause, .. } => {
                resource_version.is_none() && *cause != Cause::Ended
            }
            _ => false,
        }
    }

    /// Whether its failure delays only its own retry, and not the next round.
    pub fn backs_off_alone(&self) -> bool {
        matches!(
            self,
            Self::Create(_)
                | Self::CreateServer(_)
                | Self::InstallPackages(_)
                | Self::Sweep(_)
                | Self::Apply { .. }
                | Self::Remove { .. }
                | Self::WriteSecrets
                | Self::SaveProven(_)
        )
    }

    /// Whether the next step, such as the second look, need not wait for the period.
    pub fn calls_for_a_round(&self, outcome: &Outcome) -> bool {
        matches!(
            (self, outcome),
            (Self::Fence { .. } | Self::Delete { .. } | Self::ForceDelete { .. }, Outcome::Done)
                | (Self::Create(_), Outcome::NameTaken)
        ) || matches!((self, outcome), (Self::Apply { child, .. }, Outcome::Done) if *child != BUDGET)
    }
}

/// How the writes to existing pods are going. One failure may be chance, so it takes two rounds to tell.
#[derive(Clone, Debug, Default)]
pub struct PodWrites {
    failed_before: bool,
    error: Option<String>,
}

impl PodWrites {
    pub fn begin_round(&mut self) {
        self.failed_before = self.error.take().is_some();
    }

    pub fn learn(&mut self, outcome: &Outcome) {
        if let Outcome::Failed(error) = outcome {
            self.error = self.error.take().into_iter().chain([error.clone()]).min();
        }
    }

    pub fn failure(&self) -> Option<Explanation> {
        let error = self.error.as_ref().filter(|_| self.failed_before)?;
        Some(Reason::ApplyFailed.because(format!("cannot change or delete one of its pods: {error}")))
    }
}
