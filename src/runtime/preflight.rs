//! One clear message at start for missing CRDs or permissions, instead of a log of failing watches.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client};

const DEADLINE: Duration = Duration::from_secs(30);
/// Helm applies the CRDs and the operator together.
const CRD_TIMEOUT: Duration = Duration::from_secs(3);

/// Verbs that must be allowed on a resource.
pub struct Permission<'a> {
    /// `None` for all.
    pub namespace: Option<&'a str>,
    pub group: &'a str,
    /// With its subresource, as in `pods/portforward`.
    pub resource: &'a str,
    /// Of the one object for which they are needed.
    pub name: Option<&'a str>,
    /// Joined by spaces.
    pub verbs: &'a str,
}

/// Fails if a CRD or a `needed` permission is missing. The message then also names what is missing of the `wanted`.
pub async fn check(
    client: &Client,
    resources: &[&str],
    needed: &[Permission<'_>],
    wanted: &[Permission<'_>],
) -> anyhow::Result<()> {
    in_time(crds(client, resources)).await?;
    let mut missing = denied(client, needed).await?;
    if missing.is_empty() {
        return Ok(());
    }
    missing.extend(denied(client, wanted).await?);
    bail!("the operator lacks RBAC permissions, which the chart's roles grant: {}", missing.join("; "))
}

/// The permissions that the operator lacks, each in words.
pub async fn denied(client: &Client, needed: &[Permission<'_>]) -> anyhow::Result<Vec<String>> {
    in_time(review(client, needed)).await
}

pub async fn in_time<T>(check: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(DEADLINE, check)
        .await
        .context("the API server does not answer: check the kubeconfig")?
}

async fn crds(client: &Client, resources: &[&str]) -> anyhow::Result<()> {
    let began = std::time::Instant::now();
    loop {
        let served = match client.list_api_group_resources("tidepool.dev/v1alpha1").await {
            Ok(list) => list.resources,
            Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
            Err(error) => return Err(error).context("cannot reach the API server: check the kubeconfig"),
        };
        let missing = resources.iter().filter(|name| served.iter().all(|found| found.name != **name));
        let missing: Vec<_> = missing.map(|name| format!("{name}.tidepool.dev")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        if began.elapsed() > CRD_TIMEOUT {
            bail!(
                "the CRDs {} are not installed: run `tidepool crds | kubectl apply -f -`, or install the chart",
                missing.join(" and ")
            );
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

async fn review(client: &Client, needed: &[Permission<'_>]) -> anyhow::Result<Vec<String>> {
    let reviews = &Api::<SelfSubjectAccessReview>::all(client.clone());
    let mut asked = Vec::new();
    for &Permission { namespace, group, resource: path, name, verbs } in needed {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        for verb in verbs.split(' ') {
            let attributes = ResourceAttributes {
                namespace: namespace.map(String::from),
                group: Some(group.to_string()),
                resource: Some(resource.into()),
                subresource: Some(subresource.into()),
                name: name.map(String::from),
                verb: Some(verb.into()),
                ..Default::default()
            };
            let spec =
                SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
            asked.push(async move {
                let review = reviews
                    .create(&Default::default(), &SelfSubjectAccessReview { spec, ..Default::default() })
                    .await?;
                Ok::<_, kube::Error>(
                    (!review.status.is_some_and(|status| status.allowed)).then_some((namespace, path, verb)),
                )
            });
        }
    }
    let answers: Vec<_> =
        futures::stream::iter(asked).buffered(4).try_collect().await.context("cannot check permissions")?;
    let mut denied = BTreeMap::<_, Vec<_>>::new();
    for (namespace, path, verb) in answers.into_iter().flatten() {
        denied.entry((namespace, path)).or_default().push(verb);
    }
    let lines = denied.into_iter().map(|((namespace, path), verbs)| {
        let place = namespace.map_or("all namespaces".into(), |namespace| format!("namespace {namespace}"));
        format!("{} on {path} in {place}", verbs.join(", "))
    });
    Ok(lines.collect())
}
