//! Who the operator is: the service account that it runs as, and its root key.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use ring::rand::SystemRandom;
use tidepool_api::ObjectKey;

use crate::root_key::RootKey;
use crate::runtime::kubernetes::creating;

const ENTRY: &str = "key";
const KEY_BYTES: usize = 32;

/// `None` if it runs as a person.
pub async fn account(client: &Client) -> Result<Option<ObjectKey>> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = reviews.create(&creating(), &SelfSubjectReview::default()).await;
    let status = review.context("cannot ask the API server which account the operator has")?.status;
    let user = status.and_then(|status| status.user_info?.username).unwrap_or_default();
    let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    Ok(account.map(|(namespace, name)| ObjectKey::new(namespace, name)))
}

/// Reads it from the Secret of this name, which the first operator to start makes.
pub async fn root_key(client: &Client, name: &str) -> Result<RootKey> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let stored = async {
        if let Some(found) = secrets.get_opt(name).await? {
            return anyhow::Ok(found);
        }
        match secrets.create(&creating(), &generate(name)?).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(secrets.get(name).await?),
            created => Ok(created?),
        }
    };
    let stored = stored.await.with_context(|| format!("cannot read or make the Secret {name}"))?;
    let key = stored.data.unwrap_or_default().remove(ENTRY).filter(|key| key.0.len() >= KEY_BYTES);
    let key = key.with_context(|| {
        format!("the Secret {name} has no `{ENTRY}` of at least {KEY_BYTES} bytes: delete it, and the operator makes one")
    })?;
    Ok(RootKey::new(&key.0))
}

fn generate(name: &str) -> Result<Secret> {
    let random = ring::rand::generate::<[u8; KEY_BYTES]>(&SystemRandom::new());
    let key = random.map_err(|_| anyhow!("the system gives no random bytes"))?.expose();
    Ok(Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..Default::default() },
        data: Some([(ENTRY.into(), ByteString(key.into()))].into()),
        immutable: Some(true),
        ..Default::default()
    })
}
