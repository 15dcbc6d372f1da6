//! What a round saw and did, in the released form.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::resources::Child;
use crate::api::reason::{Cause, Explanation, WorkerState};
use crate::api::valid::{Lockstep, ValidCluster};
use crate::cluster::action::{self, NewWorker};
use crate::cluster::observe::Observed;
use crate::pods::{self, ContainerState, Intent, Role};
use crate::runtime::cache::{Children, Dependents, NamedChild};
use crate::runtime::child::ChildView;
use crate::runtime::owner::Target;
use crate::spark::Snapshot;

/// Declares the released `PodView`, and copies its fields to and from the real one.
macro_rules! pod_view {
    ($($field:ident: $type:ty,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct PodView {
            $(pub $field: $type,)*
        }

        impl PodView {
            pub(super) fn of(real: &pods::PodView) -> Self {
                Self { $($field: real.$field.clone(),)* }
            }

            pub(super) fn real(&self) -> pods::PodView {
                pods::PodView { $($field: self.$field.clone(),)* role: Some(Role::Worker), ..(&Pod::default()).into() }
            }
        }
    };
}

pod_view! {
    name: String,
    uid: String,
    resource_version: String,
    owner: Option<String>,
    group: Option<String>,
    created: Timestamp,
    deleting: bool,
    node: Option<String>,
    ip: Option<IpAddr>,
    container: ContainerState,
    revision: String,
    lockstep: Option<Lockstep>,
    state: Option<WorkerState>,
    protected: bool,
    intent: Option<Intent>,
    drain: bool,
    replaces: Option<String>,
    start_by: Option<Timestamp>,
    requests: Box<[(String, i64)]>,
}

impl From<&Pod> for PodView {
    fn from(pod: &Pod) -> Self {
        Self::of(&pod.into())
    }
}

impl From<&PodView> for Target {
    fn from(pod: &PodView) -> Self {
        (&pod.real()).into()
    }
}

impl PodView {
    pub fn has_registered(&self) -> bool {
        self.real().has_registered()
    }

    pub fn fence_name(&self, number: u32) -> String {
        pods::fence_name(&self.uid, number)
    }

    pub fn latest_fence(&self) -> String {
        self.real().latest_fence()
    }

    pub fn is_running(&self) -> bool {
        self.real().is_running()
    }

    pub fn is_ready(&self) -> bool {
        self.real().is_ready()
    }
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub pods: Vec<Arc<PodView>>,
    pub children: BTreeMap<Child, ChildView>,
    pub draining_nodes: BTreeSet<String>,
    pub reading: Result<Snapshot, Explanation>,
    pub suspended_at: Option<Timestamp>,
}

impl Seen {
    pub(super) fn real(&self, cluster: &ValidCluster) -> Observed {
        Observed {
            kubernetes: dependents(cluster, &self.pods, &self.children),
            spark: self.reading.clone(),
            details: Default::default(),
            claims: Vec::new(),
            bookings: Vec::new(),
            gateway: None,
            cordons: self.draining_nodes.iter().map(|node| (node.clone(), Timestamp::MAX)).collect(),
            lost: BTreeSet::new(),
            suspended_at: self.suspended_at,
        }
    }
}

/// What a released view does not say of a pod is taken from the spec, as it was then.
pub fn dependents(
    cluster: &ValidCluster,
    pods: &[Arc<PodView>],
    children: &BTreeMap<Child, ChildView>,
) -> Dependents {
    let (serves_shuffle, recovers) = (cluster.shuffle_service(), cluster.master.storage.is_some());
    let pod = |pod: &Arc<PodView>| Arc::new(pods::PodView { serves_shuffle, recovers, ..pod.real() });
    let children = children.iter().map(|(child, view)| named(&cluster.name, *child, view.clone()));
    Dependents { pods: pods.iter().map(pod).collect(), children: Arc::new(Children(children.collect())) }
}

pub fn named(cluster: &str, child: Child, view: ChildView) -> NamedChild {
    NamedChild { kind: child.real().kind, name: child.name(cluster), view }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Apply(Child),
    Remove { child: Child, uid: String },
    Create { group: usize, name: String, replaces: Option<String> },
    Label { pod: Target, state: WorkerState, protected: bool },
    Mark { pod: Target, intent: Option<Intent> },
    Fence { pod: Target, host: IpAddr, intent: Intent },
    Delete { pod: Target, resource_version: Option<String>, cause: Cause },
    Release,
}

impl Action {
    pub fn rests_on_reading(&self) -> bool {
        self.real().rests_on_snapshot()
    }

    /// `None` for what the release did not do.
    pub(super) fn of(real: action::Action) -> Option<Self> {
        use action::Action as Real;
        Some(match real {
            Real::Apply { child, .. } => Self::Apply(Child::of(child)?),
            Real::Remove { child, uid } => Self::Remove { child: Child::of(child)?, uid },
            Real::Create(NewWorker { group, name, replaces, .. }) => Self::Create { group, name, replaces },
            Real::Label { pod, state, protected, .. } => Self::Label { pod, state, protected },
            Real::Mark { pod, intent } => Self::Mark { pod, intent },
            Real::Fence { pod, host, intent } => Self::Fence { pod, host, intent },
            Real::Delete { pod, resource_version, cause } => Self::Delete { pod, resource_version, cause },
            Real::Release => Self::Release,
            Real::Charge { .. }
            | Real::Pass { .. }
            | Real::Abandon { .. }
            | Real::Record(_)
            | Real::Wake(_)
            | Real::Sleep { .. } => return None,
        })
    }

    pub(super) fn real(&self) -> action::Action {
        use action::Action as Real;
        match self.clone() {
            Self::Apply(child) => Real::Apply { child: child.real(), after: Vec::new() },
            Self::Remove { child, uid } => Real::Remove { child: child.real(), uid },
            Self::Create { group, name, replaces } => {
                Real::Create(NewWorker { group, name, replaces, queue: String::new() })
            }
            Self::Label { pod, state, protected } => Real::Label { pod, state, protected, evictable: None },
            Self::Mark { pod, intent } => Real::Mark { pod, intent },
            Self::Fence { pod, host, intent } => Real::Fence { pod, host, intent },
            Self::Delete { pod, resource_version, cause } => Real::Delete { pod, resource_version, cause },
            Self::Release => Real::Release,
        }
    }
}
