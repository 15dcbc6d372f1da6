//! The watches that fill a cache.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ObjectMeta};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tidepool_api::ObjectKey;
use tidepool_client::pods::PodView;
use tidepool_client::watch::{self, Keep, Pruned};
use tokio::task::JoinSet;

use super::{Cache, Cached, Labelled, Managed, NamedChild, key_of, prune};
use crate::runtime::child::{ChildView, Kind};

impl<K: Managed> Cache<K> {
    /// Follows the objects in one namespace or in all, and whatever carries their label. They get no tasks until
    /// the caller [opens](Self::open) that scope.
    pub fn watch(self: &Arc<Self>, client: &Client, namespace: Option<&str>, tasks: &mut JoinSet<()>) {
        self.close(namespace);
        let labelled = || Config::default().labels(K::LABEL);
        let keep = |object| Some((key_of::<K>(&object)?, prune(object)));
        tasks.spawn(self.fill(namespace, typed(client, namespace), Config::default(), &[], keep));
        let keep = |pod: Pruned<Pod, KeptPod<K>>| pod.kept().0;
        tasks.spawn(self.fill(namespace, typed(client, namespace), labelled(), &[], keep));
        for kind in K::CHILDREN {
            let api = match namespace {
                Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
                None => Api::all_with(client.clone(), &kind.resource()),
            };
            let keep = move |object: PartialObjectMeta<DynamicObject>| {
                let name = object.name_any();
                let view = ChildView::from(&object.metadata);
                Some((labelled_with::<K>(&object.metadata)?, NamedChild { kind: *kind, name, view }))
            };
            tasks.spawn(self.fill(namespace, api, labelled(), std::slice::from_ref(kind), keep));
        }
    }

    fn fill<R, T: Cached<K> + Send + 'static>(
        self: &Arc<Self>,
        namespace: Option<&str>,
        api: Api<R>,
        config: Config,
        kinds: &'static [Kind],
        keep: impl Fn(R) -> Labelled<T> + Send + 'static,
    ) -> BoxFuture<'static, ()>
    where
        R: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let health = self.add_watch(namespace);
        let cache = self.clone();
        let namespace = namespace.map(String::from);
        Box::pin(watch::changes(api, config, health, keep).for_each(move |change| {
            cache.follow(namespace.as_deref(), kinds, change);
            std::future::ready(())
        }))
    }
}

fn typed<R>(client: &Client, namespace: Option<&str>) -> Api<R>
where
    R: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

#[derive(Clone, Debug)]
struct KeptPod<K>(Labelled<PodView>, PhantomData<K>);

impl<K: Managed> Keep<Pod> for KeptPod<K> {
    fn keep(pod: Pod) -> Self {
        Self(labelled_with::<K>(&pod.metadata).map(|key| (key, PodView::from(&pod))), PhantomData)
    }
}

fn labelled_with<K: Managed>(metadata: &ObjectMeta) -> Option<ObjectKey> {
    Some(ObjectKey::new(metadata.namespace.as_ref()?, metadata.labels.as_ref()?.get(K::LABEL)?))
}
