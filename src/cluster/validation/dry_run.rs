//! Asks the API server whether it would take a spec's pods, in what form, and what it would add to them.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};
use tidepool_api::cluster::Catalog;
use tidepool_api::field::Invalid;
use tidepool_api::quantity::Quantity;
use tidepool_api::template::Template;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{Fault, FaultKind, spark};
use tidepool_scaling::allocator::PodRequirements;

use super::Refusal;
use crate::cluster::desired::{BuildContext, Desired};
use crate::cluster::revision::GroupId;
use crate::cluster::{connect, gateway, history, master, warehouse, workers};
use crate::pods::Adaptation;
use crate::runtime::kubernetes::{Error, Kubernetes, creating};

/// A kind of pod.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Master,
    Group(GroupId),
    Gateway,
    Server,
    History,
    Metastore,
}

pub(super) enum Verdict {
    /// With the pod as admission leaves it, if the server shows that.
    Accepted(Option<Box<PodSpec>>),
    /// A quota has no room for it now. Quotas are checked last, so all else was in order.
    Full(String),
    Refused(String),
    /// The spec has no such pod.
    Absent,
}

/// `desired` in the first adaptation under which the server takes all of its pods.
pub async fn adapt(kubernetes: &Kubernetes, desired: &Desired) -> Result<Desired, Refusal> {
    let cluster = &desired.cluster;
    let config = &desired.config;
    let mut refusals = Vec::new();
    'adaptations: for mut adaptation in Adaptation::all() {
        let build_context = BuildContext { adaptation, ..BuildContext::of_spec(cluster, config) };
        let mut adapted = Desired { master_refusal: None, ..desired.clone() };
        let groups = desired.groups().map(Subject::Group);
        for subject in [Subject::Master].into_iter().chain(groups).chain([
            Subject::Gateway,
            Subject::Server,
            Subject::History,
            Subject::Metastore,
        ]) {
            match ask(kubernetes, &build_context, subject).await? {
                Verdict::Refused(message) => {
                    refusals.push((build_context, subject, message));
                    continue 'adaptations;
                }
                // The kubelet would not start it: the official images give their user by name.
                Verdict::Accepted(Some(pod)) if adaptation.assigned_user && !has_user(&pod) => {
                    continue 'adaptations;
                }
                Verdict::Accepted(Some(pod)) => {
                    let context = spark(&pod).and_then(|spark| spark.security_context.as_ref());
                    adaptation.read_only |=
                        context.is_some_and(|context| context.read_only_root_filesystem == Some(true));
                    if let Subject::Group(group) = subject {
                        adapted.shapes[group.current()] = Arc::new(PodRequirements::of(&pod));
                    }
                }
                Verdict::Full(message) if subject == Subject::Master => {
                    adapted.master_refusal = Some(Fault { kind: FaultKind::NoRoom, message })
                }
                Verdict::Absent => {}
                Verdict::Full(_) | Verdict::Accepted(None) => {
                    adaptation.read_only |= desired.adaptation.is_some_and(|earlier| earlier.read_only);
                }
            }
        }
        return Ok(Desired { adaptation: Some(adaptation), ..adapted });
    }

    // What no adaptation cures is said most often.
    let times = |message: &String| refusals.iter().filter(|(_, _, other)| other == message).count();
    let (build_context, subject, message) = refusals
        .iter()
        .max_by_key(|(_, _, message)| times(message))
        .expect("the first adaptation was refused");
    let plain = without_templates(cluster.clone());
    let field = match subject {
        Subject::Master => "spec.master".into(),
        Subject::Group(group) => format!("spec.workerGroups[{}]", group.index()),
        Subject::Gateway => "spec.gateway".into(),
        Subject::History => "spec.history".into(),
        Subject::Metastore => "spec.warehouse.metastore".into(),
        Subject::Server => "spec.connect".to_owned(),
    };
    let plain = BuildContext { cluster: &plain, master_from: &plain, ..*build_context };
    let part =
        if let Verdict::Refused(_) = ask(kubernetes, &plain, *subject).await? { "" } else { ".podTemplate" };
    Err(Invalid::new(field + part, format!("Kubernetes refuses the pod: {message}")).into())
}

fn without_templates(mut cluster: ValidCluster) -> ValidCluster {
    cluster.master.template = Template::default();
    for group in &mut cluster.groups {
        group.template = Template::default();
    }
    if let Some(gateway) = &mut cluster.gateway {
        gateway.template = Template::default();
    }
    if let Some(connect) = &mut cluster.connect {
        Arc::make_mut(&mut connect.server).template = Template::default();
    }
    if let Some(history) = &mut cluster.history {
        history.template = Template::default();
    }
    if let Some(Catalog::Own(metastore)) = cluster.warehouse.as_mut().map(|warehouse| &mut warehouse.catalog)
    {
        metastore.template = Template::default();
    }
    cluster
}

pub(super) async fn ask(
    kubernetes: &Kubernetes,
    build_context: &BuildContext<'_>,
    subject: Subject,
) -> Result<Verdict, Refusal> {
    let Some(pod) = trial(build_context, subject)? else { return Ok(Verdict::Absent) };
    let api = kubernetes.typed::<Pod>(&build_context.cluster.namespace);
    match kubernetes.call(api.create(&PostParams { dry_run: true, ..creating() }, &pod)).await {
        Ok(admitted) => Ok(Verdict::Accepted(admitted.spec.map(Box::new))),
        Err(error) => verdict(&error, subject == Subject::Master),
    }
}

fn has_user(pod: &PodSpec) -> bool {
    let own = spark(pod).and_then(|spark| spark.security_context.as_ref()?.run_as_user);
    own.or(pod.security_context.as_ref().and_then(|context| context.run_as_user)).is_some()
}

/// With such an owner as the real one will have.
fn trial(build_context: &BuildContext, subject: Subject) -> Result<Option<Pod>, Invalid> {
    let cluster = build_context.cluster;
    let (template, set) = match subject {
        Subject::Master => (Some(master::template(build_context)?), master::STATEFUL_SET),
        Subject::Gateway => (gateway::template(build_context)?, gateway::STATEFUL_SET),
        Subject::History => return history::pod(build_context),
        Subject::Metastore => return warehouse::pod(build_context),
        Subject::Server => return connect::pod(build_context),
        Subject::Group(group) => {
            let group = &cluster.groups[group.current()];
            return workers::pod(build_context, group, &workers::name(cluster, group, "trial"), None)
                .map(Some);
        }
    };
    let Some(template) = template else { return Ok(None) };
    let api_version = StatefulSet::api_version(&()).into();
    let kind = StatefulSet::kind(&()).into();
    let name = set.name(&cluster.name);
    let metadata = ObjectMeta {
        name: Some(format!("{name}-trial")),
        owner_references: Some(vec![OwnerReference { api_version, kind, name, ..build_context.owner() }]),
        ..template.metadata.unwrap_or_default()
    };
    Ok(Some(Pod { metadata, spec: template.spec, status: None }))
}

/// A full quota is no word against the pod itself: workers wait for room in it, and so can a master, unless
/// it alone is too large.
pub(super) fn verdict(error: &Error, is_master: bool) -> Result<Verdict, Refusal> {
    let message = error.to_string();
    match error.code() {
        Some(403) if message.contains("exceeded quota") && !(is_master && never_fits(&message)) => {
            Ok(Verdict::Full(message))
        }
        Some(403) if message.contains("status unknown for quota") => Err(Refusal::Undecided(message)),
        Some(400 | 403 | 413 | 422) => Ok(Verdict::Refused(message)),
        // A name is checked last, so that it is taken means that all else was in order.
        Some(409) if message.contains("already exists") => Ok(Verdict::Accepted(None)),
        _ => Err(Refusal::Undecided(message)),
    }
}

/// Reads `… requested: pods=1,cpu=2, used: pods=3,cpu=0, limited: pods=3,cpu=1`.
fn never_fits(message: &str) -> bool {
    let amounts = |label: &str| {
        let list = message.split_once(label).and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default();
        list.split(',').filter_map(|pair| {
            let (name, amount) = pair.split_once('=')?;
            Some((name, amount.parse::<Quantity>().ok()?))
        })
    };
    amounts("requested: ")
        .any(|(name, asked)| amounts("limited: ").any(|(other, most)| other == name && asked > most))
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn only_a_word_against_the_pod_refuses_it_and_only_an_answer_admits_it() {
        let full = "exceeded quota: q, requested: pods=1,requests.memory=1Gi, used: pods=3,requests.memory=0, \
                    limited: pods=3,requests.memory=4Gi";
        let small = &full.replace("4Gi", "512Mi");
        for (code, message, is_master, expected) in [
            (422, "spec.dnsPolicy: Unsupported value", false, Some(true)),
            (403, "serviceaccount \"typo\" not found", true, Some(true)),
            (403, "failed quota: q: must specify limits.cpu", false, Some(true)),
            (403, small, true, Some(true)),
            (403, small, false, Some(false)),
            (403, full, true, Some(false)),
            (500, "failed calling webhook", true, None),
            (429, "too many requests", false, None),
        ] {
            let error = Error::Refused(Status::failure(message, "").with_code(code).boxed());
            let is_refused =
                verdict(&error, is_master).ok().map(|verdict| matches!(verdict, Verdict::Refused(_)));
            assert_eq!(is_refused, expected, "{message}");
        }
    }
}
