//! Makes the Application, waits for it, and tidies up however the wait ends.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde_json::json;
use tidepool_api::application::Application;
use tidepool_api::field::duration;
use tidepool_api::names;
use tidepool_client::refusal::{is_network_failure, plain};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::follow::{Failure, Follower, READ_TIMEOUT};
use super::manifest::Manifest;
use super::messages::Messages;
use crate::output::print;
use crate::scope::Scope;

/// The least `ttl` while the command waits. With a shorter one, the Application and its driver's log could be deleted
/// before they have been read.
const TTL_WHILE_WAITING: &str = "24h";
/// For one try at a last write, and for all tries.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// After Ctrl-C the command ends even if nobody reads its last message.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// What the command does once the Application exists.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It returns as soon as the job can do without it.
    Detach,
    /// It waits. If it vanishes, the job goes on.
    Wait,
    /// It waits. If it vanishes, the job is cancelled, as spark-submit's own would be: schedulers cancel with SIGKILL.
    WaitWithHeartbeat,
}

/// Ctrl-C and SIGTERM.
struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    fn catch() -> Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Waits for one, and returns the exit code that a shell would report for it.
    async fn next(&mut self) -> i32 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
        }
    }
}

struct Submission {
    mode: Mode,
    name: String,
    manifest: Manifest,
    /// The `ttl` that was asked for, if [`TTL_WHILE_WAITING`] stands in for it.
    postponed_ttl: Option<String>,
    client: Client,
    upload_client: Client,
    messages: Messages,
}

/// It returns only with an error. A thread may still be blocked on the output, so the process must exit at once.
pub async fn run_and_exit(manifest: Manifest, mode: Mode, scope: &Scope) -> Result<()> {
    let mut config = scope.kubeconfig.config().await?;
    if let Some(namespace) = manifest.application.namespace() {
        config.default_namespace = namespace;
    }
    std::process::exit(run(manifest, mode, config).await?)
}

/// Returns the code to exit with.
async fn run(mut manifest: Manifest, mode: Mode, config: Config) -> Result<i32> {
    if mode == Mode::WaitWithHeartbeat {
        manifest.application.annotations_mut().insert(names::HEARTBEAT.into(), "0".into());
    }
    let postponed_ttl = if mode == Mode::Detach { None } else { postpone_ttl(&mut manifest.application)? };
    let upload_client = Client::try_from(config.clone())?;
    let mut config = config;
    config.read_timeout = Some(READ_TIMEOUT);
    let submission = Submission {
        mode,
        name: manifest.application.name_any(),
        manifest,
        postponed_ttl,
        client: Client::try_from(config)?,
        upload_client,
        messages: Messages::start(),
    };
    Ok(submission.run(Signals::catch()?).await)
}

fn postpone_ttl(application: &mut Application) -> Result<Option<String>> {
    let Some(ttl) = &mut application.spec.ttl else { return Ok(None) };
    if duration("--ttl", ttl)? >= duration("--ttl", TTL_WHILE_WAITING)? {
        return Ok(None);
    }
    Ok(Some(std::mem::replace(ttl, TTL_WHILE_WAITING.into())))
}

impl Submission {
    async fn run(&self, mut signals: Signals) -> i32 {
        let mut creating = pin!(self.create());
        let created = tokio::select! {
            created = &mut creating => created,
            code = signals.next() => {
                // The delete must not overtake the create.
                let cancelling = async {
                    _ = timeout(WRITE_TIMEOUT, creating).await;
                    self.cancel().await;
                };
                return self.end_after_signal(cancelling, code, signals).await;
            }
        };
        let application = match created {
            Ok(application) => application,
            Err(error) => {
                self.messages.say(format!("error: {error}"));
                return self.end(1, signals).await;
            }
        };
        let follower = Follower {
            client: &self.client,
            upload_client: &self.upload_client,
            application: &application,
            files: &self.manifest.files,
            messages: &self.messages,
            status: Default::default(),
        };
        let followed = tokio::select! {
            followed = self.follow(&follower) => followed,
            code = signals.next() => {
                let tidying = async {
                    if follower.has_ended() { self.restore_ttl().await } else { self.cancel().await }
                };
                return self.end_after_signal(tidying, code, signals).await;
            }
        };
        let tidying = async {
            match &followed {
                Ok(_) if follower.was_refused() => self.cancel().await,
                Ok(_) => self.restore_ttl().await,
                Err(failure) => self.give_up(failure).await,
            }
        };
        tokio::select! {
            () = tidying => self.end(followed.unwrap_or(1), signals).await,
            code = signals.next() => code,
        }
    }

    async fn end(&self, code: i32, mut signals: Signals) -> i32 {
        tokio::select! {
            () = self.messages.flush() => {}
            _ = signals.next() => {}
        }
        code
    }

    /// A second Ctrl-C cuts `tidying` short.
    async fn end_after_signal(
        &self,
        tidying: impl Future<Output = ()>,
        code: i32,
        mut signals: Signals,
    ) -> i32 {
        tokio::select! {
            () = tidying => {}
            _ = signals.interrupt.recv() => self.say_how_to_cancel(),
        }
        _ = timeout(FLUSH_TIMEOUT, self.messages.flush()).await;
        code
    }

    async fn follow(&self, follower: &Follower<'_>) -> Result<i32, Failure> {
        let name = &self.name;
        if self.mode != Mode::Detach {
            let cluster = &self.manifest.application.spec.cluster;
            let namespace = self.client.default_namespace();
            self.messages.say(format!("{name}: Submitted to {cluster} in namespace {namespace}"));
            return follower.until_the_end().await;
        }
        if let Err(error) = print(&format!("{name}\n")) {
            self.messages.say(format!("warning: {name} was submitted: {error:#}"));
        }
        if !self.manifest.files.need_upload() {
            return Ok(0);
        }
        let why = "its files do not fit a Secret, so they are copied once its driver has started";
        self.messages.say(format!("{name}: {why}"));
        follower.until_uploaded().await
    }

    /// The job is cancelled only if it cannot go on without this command.
    async fn give_up(&self, failure: &Failure) {
        self.messages.say(format!("error: {failure}"));
        let needs_submitter = self.mode == Mode::WaitWithHeartbeat || self.manifest.files.need_upload();
        match failure {
            Failure::Deleted(_) => {}
            _ if needs_submitter => self.cancel().await,
            _ => {
                self.restore_ttl().await;
                self.say_how_to_cancel();
            }
        }
    }

    fn applications(&self) -> Api<Application> {
        Api::default_namespaced(self.client.clone())
    }

    /// The Secret comes second, with the Application as its owner. So none is ever left behind, and the submitter needs
    /// no right but to create one. It is there before a kubelet asks for it, or soon after.
    async fn create(&self) -> Result<Application> {
        let params = PostParams::default();
        let application =
            self.applications().create(&params, &self.manifest.application).await.map_err(refusal)?;
        let Some(mut secret) = self.manifest.secret.clone() else { return Ok(application) };
        secret.owner_references_mut().extend(application.owner_ref(&()));
        if let Err(error) =
            Api::<Secret>::default_namespaced(self.client.clone()).create(&params, &secret).await
        {
            self.cancel().await;
            return Err(anyhow!("cannot keep its files and secrets in a Secret: {}", refusal(error)));
        }
        Ok(application)
    }

    async fn cancel(&self) {
        let delete =
            async || self.applications().delete(&self.name, &DeleteParams::background()).await.map(drop);
        if self.write("cancel", delete).await {
            self.messages.say(format!("{}: Cancelled, and deleted", self.name));
        } else {
            self.say_how_to_cancel();
        }
    }

    async fn restore_ttl(&self) {
        let Some(ttl) = &self.postponed_ttl else { return };
        let patch = Patch::Merge(json!({"spec": {"ttl": ttl}}));
        let params = PatchParams::default();
        self.write("set the ttl of", async || {
            self.applications().patch(&self.name, &params, &patch).await.map(drop)
        })
        .await;
    }

    fn say_how_to_cancel(&self) {
        let name = &self.name;
        let namespace = self.client.default_namespace();
        self.messages
            .say(format!("{name} may still be running. To cancel it: tidepool cancel -n {namespace} {name}"));
    }

    /// Repeats a write while the network fails, and warns of the first failure. Says whether it is done, which it also
    /// is if the Application has gone.
    async fn write(&self, verb: &str, request: impl AsyncFn() -> kube::Result<()>) -> bool {
        let deadline = tokio::time::Instant::now() + RETRY_TIMEOUT;
        let mut has_warned = false;
        while tokio::time::Instant::now() < deadline {
            let (error, may_pass) = match timeout(WRITE_TIMEOUT, request()).await {
                Ok(Ok(())) => return true,
                Ok(Err(kube::Error::Api(status))) if status.code == 404 => return true,
                Ok(Err(error)) => {
                    let error = error.into();
                    (plain(&error), is_network_failure(&error))
                }
                Err(_) => ("the API server does not answer".to_owned(), true),
            };
            if !may_pass {
                self.messages.say(format!("warning: cannot {verb} {}: {error}", self.name));
                return false;
            }
            if !has_warned {
                self.messages
                    .say(format!("warning: cannot {verb} {} yet, and keeps trying: {error}", self.name));
                has_warned = true;
            }
            sleep(RETRY_PAUSE).await;
        }
        false
    }
}

fn refusal(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 404 && !status.message.contains("namespaces") => {
            anyhow!("this Kubernetes cluster has no Applications: install the chart, or apply its CRDs")
        }
        kube::Error::Api(status) => anyhow!("{}", status.message),
        error => anyhow!("cannot reach the API server ({error}): check that kubectl works in this context"),
    }
}
