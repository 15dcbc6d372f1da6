//! Asks the API server whether it would take a new spec's pods, before any running one is replaced.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};

use super::Refusal;
use crate::api::quantity::Quantity;
use crate::api::template::Template;
use crate::api::valid::{Invalid, ValidCluster};
use crate::cluster::desired::{Builder, Desired};
use crate::cluster::{master, workers};
use crate::runtime::kubernetes::{Error, Kubernetes, creating};

pub async fn pods(kubernetes: &Kubernetes, desired: &Desired) -> Result<(), Refusal> {
    let cluster = &desired.cluster;
    let mut plain = cluster.clone();
    plain.master.template = Template::default();
    plain.groups.iter_mut().for_each(|group| group.template = Template::default());
    let api = kubernetes.typed::<Pod>(&cluster.namespace);
    let options = PostParams { dry_run: true, ..creating() };
    for group in [None].into_iter().chain((0..cluster.groups.len()).map(Some)) {
        let refusal = async |cluster: &ValidCluster| {
            let pod = trial(&Builder::of_spec(cluster, &desired.config), group)?;
            match kubernetes.call(api.create(&options, &pod)).await {
                Ok(_) => Ok(None),
                Err(error) => verdict(&error, group.is_none()),
            }
        };
        if let Some(words) = refusal(cluster).await? {
            let field = group.map_or("spec.master".into(), |index| format!("spec.workerGroups[{index}]"));
            let part = if refusal(&plain).await?.is_none() { ".podTemplate" } else { "" };
            return Err(Invalid::new(field + part, format!("Kubernetes refuses the pod: {words}")).into());
        }
    }
    Ok(())
}

/// A worker of `group`, or else the master, with such an owner as the real one will have.
fn trial(builder: &Builder, group: Option<usize>) -> Result<Pod, Invalid> {
    let cluster = builder.cluster;
    if let Some(group) = group.map(|index| &cluster.groups[index]) {
        return workers::pod(builder, group, &workers::name(cluster, group, "trial"), None);
    }
    let template = master::template(builder)?;
    let (api_version, kind) = (StatefulSet::api_version(&()).into(), StatefulSet::kind(&()).into());
    let metadata = ObjectMeta {
        name: Some(format!("{}-trial", cluster.master_name())),
        owner_references: Some(vec![OwnerReference {
            api_version,
            kind,
            name: cluster.master_name(),
            ..builder.owner()
        }]),
        ..template.metadata.unwrap_or_default()
    };
    Ok(Pod { metadata, spec: template.spec, status: None })
}

/// The server's words, if they are against the pod itself. A full quota is not: workers wait for room in
/// it, and so can a master, unless it alone is too large.
fn verdict(error: &Error, is_master: bool) -> Result<Option<String>, Refusal> {
    let words = error.to_string();
    match error.code() {
        Some(403) if words.contains("exceeded quota") => {
            Ok((is_master && never_fits(&words)).then_some(words))
        }
        Some(403) if words.contains("status unknown for quota") => Err(Refusal::Undecided(words)),
        Some(400 | 403 | 413 | 422) => Ok(Some(words)),
        // A name is checked last, so that it is taken means that all else was in order.
        Some(409) if words.contains("already exists") => Ok(None),
        _ => Err(Refusal::Undecided(words)),
    }
}

/// Reads `… requested: pods=1,cpu=2, used: pods=3,cpu=0, limited: pods=3,cpu=1`.
fn never_fits(words: &str) -> bool {
    let amounts = |label: &str| {
        let list = words.split_once(label).and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default();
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
        for (code, words, is_master, expected) in [
            (422, "spec.dnsPolicy: Unsupported value", false, Some(true)),
            (403, "serviceaccount \"typo\" not found", true, Some(true)),
            (403, "failed quota: q: must specify limits.cpu", false, Some(true)),
            (403, small, true, Some(true)),
            (403, small, false, Some(false)),
            (403, full, true, Some(false)),
            (500, "failed calling webhook", true, None),
            (429, "too many requests", false, None),
        ] {
            let error = Error::Refused(Status::failure(words, "").with_code(code).boxed());
            assert_eq!(verdict(&error, is_master).ok().map(|words| words.is_some()), expected, "{words}");
        }
    }
}
