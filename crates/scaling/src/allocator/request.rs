//! What a cluster asks of the allocator, and what it is answered.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tidepool_api::quantity::Resources;

use super::{Limit, PodRequirements};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub queue: String,
    /// In order of preference.
    pub groups: Vec<GroupRequest>,
}

/// What tells the groups of one cluster apart, from one request to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupName {
    Workers(String),
    /// The pods that are of no group of the spec.
    Ungrouped,
    /// The drivers of one size that are on a node. The sizes are numbered.
    BoundDrivers(usize),
    /// One driver that has no node yet, by the name of its pod.
    Driver(String),
    /// The drivers that are further back in line, for which the workers have room already.
    DriverBacklog,
}

impl GroupName {
    pub fn is_of_drivers(&self) -> bool {
        matches!(self, Self::BoundDrivers(_) | Self::Driver(_) | Self::DriverBacklog)
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Workers(name) => write!(f, "group {name:?}"),
            Self::Ungrouped => f.write_str("no group"),
            Self::Driver(pod) => write!(f, "driver {pod:?}"),
            Self::BoundDrivers(_) | Self::DriverBacklog => f.write_str("drivers"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupRequest {
    pub name: GroupName,
    pub shape: Arc<PodRequirements>,
    pub wanted: u32,
    /// The part of `wanted` that is only headroom. It is withheld first.
    pub headroom: u32,
    /// Every pod that the group has, the idle ones longest idle first.
    pub workers: Vec<Held>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub pod: String,
    /// `None` while the pod is unbound.
    pub node: Option<String>,
    pub hold: Hold,
    /// What it requests, if that is not what its group's shape does, as after an edit.
    pub requests: Option<Resources>,
}

/// How firmly a worker holds its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Unbound, or bound and not yet registered.
    Starting,
    /// May be stopped now.
    Idle,
    /// Cannot be stopped, or nobody knows.
    Busy,
    /// Fenced or terminating. It is no slot and counts against no limit, and its room may be granted to
    /// a pod that will wait for it.
    Leaving,
}

/// What the workers that one queue granted request. They count against it whichever queue the request names.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub queue: String,
    pub workers: u32,
    pub requests: Vec<(String, i64)>,
}

/// The answer to a [`Request`], with what the cluster needs to know to act on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// As in the request.
    pub groups: Vec<GroupGrant>,
    /// Why some wanted worker has no slot, or has a slot but no room on a node.
    pub limit: Option<Limit>,
    /// The queue admits the cluster, and its limits hold with the cluster's workers in it.
    pub queue_has_room: bool,
    /// If there is no room for a group: a resource that it requests and no node offers.
    pub unoffered: Option<String>,
    /// The limits of its queue, and of those above that.
    pub bounds: Vec<Bound>,
    /// By name, for the groups that have a pod with no node.
    pub fits: BTreeMap<GroupName, Fit>,
    /// It differs after a change to a node or a Queue, and while the bound pods take other room.
    pub room_digest: u64,
}

/// One resource of a Queue's `limit`.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub queue: String,
    pub resource: String,
    pub amount: i64,
}

/// How a pod fits the nodes that there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// Some node has room for it now.
    Room,
    /// It would fit once other pods have gone.
    Full,
    /// No node could take it, even if that were empty.
    Nowhere,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupGrant {
    /// How many pods the group may have, beside those that are leaving or are named below.
    pub slots: u32,
    /// Idle workers that go at once.
    pub give_back: Vec<String>,
    /// Busy workers reclaimed for a guarantee, each with the time that it gets to finish.
    pub drain: Vec<(String, Duration)>,
}
