//! A group of the spec, and the revisions of it that the operator knows.
//!
//! A revision is what was written for a group's pods at some time. Each group has a current one. Earlier ones that
//! have worked are kept while they are of use, also after their group was removed from the spec.

use std::ops::{Index, IndexMut};

use kube::ResourceExt;
use tidepool_api::cluster::Cluster;
use tidepool_api::names;
use tidepool_api::valid::{Group, ValidCluster};
use tidepool_client::pods::PodView;

use super::desired::{self, Desired};
use super::rollouts::ProvenRevision;

/// A group of the spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupId(usize);

/// A revision of some group. It indexes every list that has an entry for each revision. Those lists have the current
/// revisions first, in the order of the spec, and then the earlier ones, oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RevisionId(usize);

/// An earlier revision of a group.
#[derive(Clone, Debug)]
pub struct PreviousRevision {
    /// The Cluster as it was, with this as its only group.
    cluster: ValidCluster,
    /// The group of that name in the spec, unless it was removed.
    group: Option<GroupId>,
    /// Its place among the proven records.
    record: usize,
}

impl GroupId {
    pub fn current(self) -> RevisionId {
        RevisionId(self.0)
    }

    /// Its place in `spec.workerGroups`.
    pub fn index(self) -> usize {
        self.0
    }
}

impl RevisionId {
    /// The IDs in order and without end, to go beside a list that has an entry for each revision.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..).map(Self)
    }

    pub fn index(self) -> usize {
        self.0
    }
}

impl<T> Index<RevisionId> for [T] {
    type Output = T;

    fn index(&self, revision: RevisionId) -> &T {
        &self[revision.0]
    }
}

impl<T> IndexMut<RevisionId> for [T] {
    fn index_mut(&mut self, revision: RevisionId) -> &mut T {
        &mut self[revision.0]
    }
}

impl<T> Index<RevisionId> for Vec<T> {
    type Output = T;

    fn index(&self, revision: RevisionId) -> &T {
        &self[revision.0]
    }
}

impl<T> IndexMut<RevisionId> for Vec<T> {
    fn index_mut(&mut self, revision: RevisionId) -> &mut T {
        &mut self[revision.0]
    }
}

impl Desired {
    /// Takes on the earlier revisions that are recorded on `object` now, in place of those that were.
    pub fn remember(&mut self, object: &Cluster) {
        let current = self.spec_groups().len();
        self.cluster.groups.truncate(current);
        self.shapes.truncate(current);
        self.rooms.truncate(current);
        self.former.clear();
        self.former_master = None;
        self.proven = ProvenRevision::stored(object);
        self.annotation = object.annotations().get(names::PROVEN).cloned();
        for (place, record) in self.proven.iter().enumerate() {
            if self.records.iter().any(|current| current.is_same_revision(record)) {
                continue;
            }
            let Some(cluster) = record.restore(object, &self.cluster) else { continue };
            let Some(name) = record.group() else {
                let differs = cluster.master.revision != self.cluster.master.revision;
                self.former_master = differs.then(|| Box::new(cluster));
                continue;
            };
            let earlier = &cluster.groups[0];
            let Ok(shape) = desired::shape(&cluster, earlier, &self.config) else { continue };
            let group = self.spec_groups().iter().position(|group| group.name == name).map(GroupId);
            let name = format!("{name}@{}", &earlier.revision[..5]);
            self.cluster.groups.push(Group { name, min: 0, max: 0, ..earlier.clone() });
            self.shapes.push(shape);
            self.rooms.push(desired::room(&cluster, earlier));
            self.former.push(PreviousRevision { cluster, group, record: place });
        }
    }

    pub fn spec_groups(&self) -> &[Group] {
        &self.cluster.groups[..self.cluster.groups.len() - self.former.len()]
    }

    pub fn group(&self, group: GroupId) -> &Group {
        &self.cluster.groups[group.0]
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        (0..self.spec_groups().len()).map(GroupId)
    }

    pub fn revisions(&self) -> impl Iterator<Item = RevisionId> + Clone + use<> {
        RevisionId::all().take(self.cluster.groups.len())
    }

    fn former(&self, revision: RevisionId) -> Option<&PreviousRevision> {
        self.former.get(revision.0.checked_sub(self.spec_groups().len())?)
    }

    pub fn is_current(&self, revision: RevisionId) -> bool {
        self.former(revision).is_none()
    }

    /// What the pods of a revision are built from.
    pub fn spec_of(&self, revision: RevisionId) -> (&ValidCluster, &Group) {
        match self.former(revision) {
            Some(former) => (&former.cluster, &former.cluster.groups[0]),
            None => (&self.cluster, &self.cluster.groups[revision]),
        }
    }

    /// `None` if the group was removed from the spec.
    pub fn group_of(&self, revision: RevisionId) -> Option<GroupId> {
        self.former(revision).map_or(Some(GroupId(revision.0)), |former| former.group)
    }

    /// The revision whose `min`, `max` and place in the order of preference hold for this one: its group's current
    /// revision, or itself if the group was removed.
    pub fn counted_with(&self, revision: RevisionId) -> RevisionId {
        self.group_of(revision).map_or(revision, GroupId::current)
    }

    /// A group's current revision, and then its earlier ones, oldest first.
    pub fn revisions_of(&self, group: GroupId) -> impl Iterator<Item = RevisionId> {
        self.revisions().filter(move |revision| self.group_of(*revision) == Some(group))
    }

    /// The last revision of a group that worked, unless the current one is recorded to have.
    pub fn fallback(&self, group: GroupId) -> Option<RevisionId> {
        let last = self.revisions_of(group).skip(1).last()?;
        (!self.has_worked(group.current())).then_some(last)
    }

    /// Whether a worker of that revision is recorded to have registered. Every earlier revision is.
    pub fn has_worked(&self, revision: RevisionId) -> bool {
        !self.is_current(revision)
            || self.proven.iter().any(|proven| proven.is_same_revision(&self.records[revision]))
    }

    /// Whether a new application may get workers of that revision.
    pub fn is_offered(&self, revision: RevisionId) -> bool {
        self.is_current(revision)
            || self.group_of(revision).and_then(|group| self.fallback(group)) == Some(revision)
    }

    /// The revision that a worker was started from if we still have it, and else its group's current one.
    pub fn revision_of(&self, pod: &PodView) -> Option<RevisionId> {
        let mut named =
            self.revisions().filter(|revision| Some(&self.spec_of(*revision).1.name) == pod.group.as_ref());
        let exact = named.clone().find(|revision| self.cluster.groups[*revision].revision == pod.revision);
        exact.or_else(|| named.next().filter(|revision| self.is_current(*revision)))
    }

    /// The earlier revision that was restored from that place among the proven records.
    pub fn revision_of_record(&self, place: usize) -> Option<RevisionId> {
        self.revisions().find(|revision| self.former(*revision).is_some_and(|former| former.record == place))
    }
}
