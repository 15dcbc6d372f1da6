//! Prunes an object as it is parsed. A parsed pod takes tens of kilobytes, and the memory of a page of
//! them would stay with the process.

use std::borrow::Cow;
use std::marker::PhantomData;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};

/// What a reader keeps of a `K`.
pub trait Keep<K> {
    fn keep(object: K) -> Self;
}

/// Is listed and watched as a `K` is.
#[derive(Clone, Debug)]
pub struct Pruned<K, T> {
    /// Only the version, from which a watch resumes.
    metadata: ObjectMeta,
    kept: T,
    kind: PhantomData<K>,
}

impl<K, T> Pruned<K, T> {
    pub fn kept(self) -> T {
        self.kept
    }
}

impl<'de, K: Resource + Deserialize<'de>, T: Keep<K>> Deserialize<'de> for Pruned<K, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = K::deserialize(deserializer)?;
        let resource_version = object.meta().resource_version.clone();
        let metadata = ObjectMeta { resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, kept: T::keep(object), kind: PhantomData })
    }
}

impl<K: Resource, T> Resource for Pruned<K, T> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &Self::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &Self::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
