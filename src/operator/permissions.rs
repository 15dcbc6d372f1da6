//! What the operator must be allowed to do. The chart's roles grant it.

use super::{Options, Reach};
use crate::runtime::preflight::Permission;

pub const RESOURCES: &[&str] = &["clusters", "queues", "applications"];

/// Group, resource and verbs.
type Need = (&'static str, &'static str, &'static str);

const CHILD: &str = "get list watch create patch";
const OPTIONAL_CHILD: &str = "get list watch create patch delete";
const WATCHED_NAMESPACES: &[Need] = &[
    ("tidepool.dev", "clusters", "get list watch patch"),
    ("tidepool.dev", "clusters/status", "patch"),
    ("tidepool.dev", "applications", "get list watch create delete"),
    ("tidepool.dev", "applications/status", "patch"),
    ("", "pods", "get create patch delete"),
    ("", "services", OPTIONAL_CHILD),
    ("", "configmaps", CHILD),
    ("", "secrets", "create update"),
    ("", "persistentvolumeclaims", OPTIONAL_CHILD),
    ("apps", "statefulsets", OPTIONAL_CHILD),
    ("policy", "poddisruptionbudgets", CHILD),
    ("networking.k8s.io", "networkpolicies", OPTIONAL_CHILD),
    ("events.k8s.io", "events", "create"),
];
const EVERYWHERE: &[Need] = &[
    ("", "nodes", "list watch"),
    ("", "pods", "list watch"),
    ("tidepool.dev", "queues", "list watch"),
    ("tidepool.dev", "queues/status", "patch"),
];
const PORT_FORWARD: Need = ("", "pods/portforward", "get create");

/// What the operator does not start without. One of its `watchNamespaces` may be deleted at any time, so what it needs
/// in those is not among them.
pub fn needed(options: &Options) -> Vec<Permission<'_>> {
    let mut needed = Vec::new();
    if options.namespaces.is_empty() {
        needed.extend(to_serve(None, options.reach));
    }
    needed.extend(EVERYWHERE.iter().map(|need| within(None, need)));
    let own = |need: Need| within(Some(options.namespace.as_str()), &need);
    needed.extend([
        own(("coordination.k8s.io", "leases", "create")),
        Permission {
            name: Some(&options.lease_name),
            ..own(("coordination.k8s.io", "leases", "get update"))
        },
        own(("", "secrets", "create")),
        Permission { name: Some(&options.root_key_secret), ..own(("", "secrets", "get")) },
    ]);
    needed
}

/// What it needs in all of its `watchNamespaces`.
pub fn wanted(options: &Options) -> Vec<Permission<'_>> {
    options.namespaces.iter().flat_map(|namespace| to_serve(Some(namespace), options.reach)).collect()
}

/// What it needs to look after the Clusters of one namespace, or of all.
pub fn to_serve(namespace: Option<&str>, reach: Reach) -> Vec<Permission<'_>> {
    let forward = (reach == Reach::PortForward).then_some(&PORT_FORWARD);
    WATCHED_NAMESPACES.iter().chain(forward).map(|need| within(namespace, need)).collect()
}

/// One of those, which is enough to see that the chart's role is still missing.
pub fn to_watch(namespace: &str) -> Permission<'_> {
    within(Some(namespace), &("tidepool.dev", "applications", "watch"))
}

fn within<'a>(namespace: Option<&'a str>, &(group, resource, verbs): &Need) -> Permission<'a> {
    Permission { namespace, group, resource, name: None, verbs }
}
