//! Finding the agents of a namespace, and asking them.

mod args;
mod client;
mod finder;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use tidepool_client::refusal;
use tidepool_common::text::printable;
use tidepool_wire::Id;
use tidepool_wire::jvm::Jvm;

pub use self::args::AgentArgs;
pub use self::client::Agent;

/// Port-forwards that are opened at one time.
pub const AT_ONCE: usize = 32;

/// The JVMs of each agent that answers, and a line for each that does not.
pub async fn list_jvms(agents: &mut [Agent]) -> Result<(Vec<(&Agent, Jvm)>, Vec<String>)> {
    let replies: Vec<_> = stream::iter(agents.iter_mut()).map(Agent::jvms).buffered(AT_ONCE).collect().await;
    let mut jvms = Vec::new();
    let mut problems = Vec::new();
    for (agent, reply) in agents.iter().zip(replies) {
        match reply {
            Ok(found) => jvms.extend(found.into_iter().map(|jvm| (agent, jvm))),
            Err(error) if refusal::is_refusal(&error) => return Err(error),
            Err(error) => problems.push(problem(&agent.pod, &error)),
        }
    }
    if problems.len() == agents.len() {
        bail!(problems.join("\n"));
    }
    jvms.sort_by_cached_key(|(_, jvm)| {
        let identity = &jvm.identity;
        (identity.application.clone(), identity.role, identity.executor.as_ref().map(Id::natural_order))
    });
    Ok((jvms, problems))
}

pub fn problem(of: &str, error: &anyhow::Error) -> String {
    format!("{of}: {}", printable(&refusal::plain(error), 500))
}

/// What to say when no JVM belongs to the application that was asked for.
pub fn running_applications<'a>(jvms: impl Iterator<Item = &'a Jvm>) -> String {
    let ids: BTreeSet<_> = jvms.filter_map(|jvm| jvm.identity.application.as_ref()).map(Id::as_str).collect();
    match ids.len() {
        0 => "no application has a running JVM there".into(),
        _ => format!("running: {}", ids.into_iter().take(10).collect::<Vec<_>>().join(", ")),
    }
}

/// `executor 3 in etl-default-x7k2p`
pub fn describe(pod: &str, jvm: &Jvm) -> String {
    match &jvm.identity.executor {
        Some(executor) => format!("executor {executor} in {pod}"),
        None => format!("{} (pid {}) in {pod}", jvm.identity.role.as_str(), jvm.pid),
    }
}
