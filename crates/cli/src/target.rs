//! What a name on the command line stands for. Every verb resolves it here.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tidepool_api::application::Application;
use tidepool_api::cluster::Cluster;
use tidepool_common::text::printable;
use tidepool_wire::Id;

use crate::application;
use crate::scope::NamespaceArgs;

const KINDS: [&str; 6] = ["tpc", "cluster", "clusters", "tpa", "application", "applications"];

/// As kubectl does, takes `tpc/etl` for `etl`.
pub fn bare(written: &str) -> &str {
    let kind =
        written.split_once('/').filter(|(kind, _)| KINDS.contains(&kind.trim_end_matches(".tidepool.dev")));
    kind.map_or(written, |(_, name)| name)
}

/// Spark's IDs of the applications that a Cluster's status has under this ID or name.
pub fn applications<'a>(cluster: &'a Cluster, name: &str) -> BTreeSet<&'a String> {
    let Some(status) = &cluster.status else { return BTreeSet::new() };
    let holders = status.applications.iter().filter(|holder| holder.app_id == name || holder.name == name);
    holders
        .map(|holder| &holder.app_id)
        .chain(status.waiting.iter().map(|waiting| &waiting.app_id).filter(|id| *id == name))
        .collect()
}

pub enum Target {
    Cluster(String),
    Application(Box<Application>),
    /// One of Spark's applications that its Cluster's status lists, found by its ID or its own name.
    SparkApplication {
        id: String,
        cluster: String,
    },
    /// It may be in an archive, or hidden from a user who may only read pods.
    Unknown(String),
}

/// What a verb takes when a Cluster and an Application of one namespace have the same name.
#[derive(Clone, Copy)]
pub enum Prefer {
    Cluster,
    Application,
}

impl Target {
    pub fn name(&self) -> &str {
        match self {
            Self::Cluster(name) | Self::Unknown(name) | Self::SparkApplication { id: name, .. } => name,
            Self::Application(application) => application.metadata.name.as_deref().unwrap_or_default(),
        }
    }

    /// The Cluster that it is or runs on.
    pub fn cluster(&self) -> Option<&str> {
        match self {
            Self::Cluster(cluster) | Self::SparkApplication { cluster, .. } => Some(cluster),
            Self::Application(application) => Some(&application.spec.cluster),
            Self::Unknown(_) => None,
        }
    }

    /// Its name, in the form that agents and archives take.
    pub fn id(&self) -> Result<Id> {
        let name = self.name();
        name.parse().map_err(|why| anyhow!("no running application is named {name:?}, and {why}"))
    }

    pub fn spark_id(&self) -> Result<Id> {
        match self {
            Self::Application(found) => application::spark_id(found),
            _ => self.id(),
        }
    }
}

impl NamespaceArgs {
    /// Resolves any name that `tidepool status` shows, and narrows `-A` to the namespace in which it is found.
    pub async fn find(&mut self, written: &str, prefer: Prefer) -> Result<Target> {
        let client = self.scope.client().await?;
        let name = bare(written);
        let (clusters, jobs) = tokio::join!(self.clusters(&client), self.applications_named(&client, name));
        // Without the Clusters, an ID in a known namespace can still be looked for in pods and archives.
        let needs_clusters = self.all_namespaces || !Id::is_valid(name);
        let clusters = if needs_clusters { clusters? } else { clusters.unwrap_or_default() };
        let mut found = candidates(name, &clusters, jobs, prefer);
        if found.len() > 1 {
            let choice =
                |(namespace, target): &(String, Target)| format!("`-n {namespace} {}`", target.name());
            let choices: Vec<_> = found.iter().take(10).map(choice).collect();
            bail!("{name:?} names several: choose {}", printable(&choices.join(" or "), 1000));
        }
        let Some((namespace, target)) = found.pop() else { return Ok(Target::Unknown(name.into())) };
        self.scope.namespace = Some(namespace);
        self.all_namespaces = false;
        Ok(target)
    }

    /// There are none for a user who may not read Applications, and who may mean Spark's ID.
    async fn applications_named(&self, client: &Client, name: &str) -> Vec<Application> {
        if !Id::is_valid(name) {
            return Vec::new();
        }
        if !self.all_namespaces {
            return application::find(client.clone(), name).await.into_iter().collect();
        }
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        self.api(client).list(&params).await.map(|list| list.items).unwrap_or_default()
    }

    /// The Cluster that a name is or runs on, and a client for its namespace.
    pub async fn cluster(&mut self, written: &str) -> Result<(Client, Cluster)> {
        let target = self.find(written, Prefer::Cluster).await?;
        let name = target.cluster().unwrap_or(target.name());
        let client = self.scope.client().await?;
        let found = Api::default_namespaced(client.clone()).get_opt(name).await;
        let found = found.with_context(|| format!("cannot read {name}"))?.with_context(|| {
            let namespace = client.default_namespace();
            format!(
                "there is no Cluster {name:?} in namespace {namespace:?}: `tidepool status -A` lists them all"
            )
        })?;
        Ok((client, found))
    }
}

/// All that `name` may mean, each with its namespace. `jobs` are the Applications of that name.
fn candidates(
    name: &str,
    clusters: &[Cluster],
    jobs: Vec<Application>,
    prefer: Prefer,
) -> Vec<(String, Target)> {
    let namesakes = clusters.iter().filter(|cluster| cluster.name_any() == name);
    let namesakes =
        namesakes.map(|cluster| (cluster.namespace().unwrap_or_default(), Target::Cluster(name.into())));
    let jobs =
        jobs.into_iter().map(|job| (job.namespace().unwrap_or_default(), Target::Application(job.into())));
    let mut found: Vec<_> = match prefer {
        Prefer::Cluster => namesakes.chain(jobs).collect(),
        Prefer::Application => jobs.chain(namesakes).collect(),
    };
    let mut namespaces = BTreeSet::new();
    found.retain(|(namespace, _)| namespaces.insert(namespace.clone()));
    if !found.is_empty() {
        return found;
    }
    for cluster in clusters {
        for id in applications(cluster, name) {
            let target = Target::SparkApplication { id: id.clone(), cluster: cluster.name_any() };
            found.push((cluster.namespace().unwrap_or_default(), target));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::{cluster, merged, typed};

    use super::*;

    /// The Clusters are `a/etl` and `b/adhoc`, on which an application named `notebook` runs.
    fn meanings(name: &str, jobs_in: &[&str], prefer: Prefer) -> Vec<String> {
        let spec = json!({"image": "spark", "workerGroups": []});
        let status = json!({"status": {"applications": [{"appId": "app-1", "name": "notebook", "user": "u", "cores": 1}]}});
        let clusters =
            [cluster("a", "etl", spec.clone()), merged(cluster("b", "adhoc", spec), status)].map(typed);
        let job = |namespace: &&str| {
            let mut job = Application::new(name, typed(json!({"cluster": "etl", "main": "a.py"})));
            job.metadata.namespace = Some(namespace.to_string());
            job
        };
        let describe = |(namespace, target): (String, Target)| {
            let kind = match target {
                Target::Cluster(_) => "Cluster",
                Target::Application(_) => "Application",
                Target::SparkApplication { .. } => "Spark's",
                Target::Unknown(_) => "unknown",
            };
            format!("{kind} {namespace}/{}", target.name())
        };
        candidates(name, &clusters, jobs_in.iter().map(job).collect(), prefer)
            .into_iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn a_name_means_one_object_in_each_namespace_before_any_of_sparks_applications() {
        assert_eq!(meanings("etl", &["a"], Prefer::Cluster), ["Cluster a/etl"]);
        assert_eq!(meanings("etl", &["a"], Prefer::Application), ["Application a/etl"]);
        assert_eq!(meanings("etl", &["b", "a"], Prefer::Cluster), ["Cluster a/etl", "Application b/etl"]);
        assert_eq!(meanings("notebook", &["a"], Prefer::Cluster), ["Application a/notebook"]);
        assert_eq!(meanings("notebook", &[], Prefer::Cluster), ["Spark's b/app-1"]);
        assert_eq!(meanings("app-1", &[], Prefer::Cluster), ["Spark's b/app-1"]);
        assert_eq!(meanings("gone", &[], Prefer::Cluster), [""; 0]);
    }
}
