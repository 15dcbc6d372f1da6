//! `tidepool logs`

mod past;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use futures::{FutureExt, StreamExt, future, stream};
use jiff::Timestamp;
use kube::Api;
use tidepool_client::refusal;
use tidepool_common::text::printable;
use tidepool_wire::Id;
use tidepool_wire::logs::{Output, Request};

use super::agents::{AT_ONCE, Agent, AgentArgs, list_jvms, problem, running_applications};
use super::application::{self, driver_output, spark_id, summary};
use crate::output::{self, print};
use crate::target::{Prefer, Target};

const POLL: Duration = Duration::from_secs(1);
/// How many polls pass between looks for new workers.
const POLLS_PER_LISTING: u32 = 3;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").args(["name", "app"]).required(true)))]
pub struct Args {
    /// The Application, whose driver is shown too
    name: Option<String>,
    /// Any application, by the ID or the name that `tidepool status` shows. It may have ended, if spec.history keeps it or its workers are still there
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Only this executor
    #[arg(long, value_name = "ID")]
    executor: Option<Id>,
    /// Keep printing, from new executors too
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines of each stream
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    #[command(flatten)]
    agents: AgentArgs,
}

struct Source {
    agent: Agent,
    request: Request,
    /// It has more to give right now.
    due: bool,
    failing: bool,
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        let name = self.name.as_ref().or(self.app.as_ref()).context("name an application")?;
        let target = self.agents.find(name, Prefer::Application).await?;
        let Some(kept) = self.agents.archived(&target).await? else { return self.live(&target).await };
        let run = kept.found.head();
        let is_live = run.is_live(Timestamp::now()) || (self.follow && run.end.is_none());
        if is_live && self.live(&target).await.is_ok() {
            return Ok(());
        }
        past::print(kept, self.executor.as_ref(), self.tail).await
    }

    async fn live(&self, target: &Target) -> Result<()> {
        let Target::Application(found) = target else { return self.executors(&target.id()?).await };
        let name = target.name();
        if self.executor.is_some() {
            return self.executors(&spark_id(found)?).await;
        }
        let status = found.status.clone().unwrap_or_default();
        ensure!(!status.driver_pod.is_empty(), "{name} has had no driver yet. It is {}", summary(&status));
        let client = self.agents.client().await?;
        let pods = Api::default_namespaced(client.clone());
        let driver = driver_output(&pods, &status.driver_pod, self.follow, self.tail, print_drivers_line);
        let executors = async {
            let shown = loop {
                // It may have registered with its master since the last look.
                let latest = application::find(client.clone(), name).await;
                match spark_id(latest.as_ref().unwrap_or(found)) {
                    Ok(id) => break self.executors(&id).await,
                    _ if self.follow => tokio::time::sleep(POLL).await,
                    other => break other.map(drop),
                }
            };
            shown.unwrap_or_else(|error| eprintln!("warning: {}", refusal::plain(&error)));
        };
        if self.follow && status.ended_attempts < status.attempt {
            // It ends with the driver, once the executors' last lines have been polled.
            let driver = driver.then(|()| tokio::time::sleep(2 * POLL));
            future::select(pin!(driver), pin!(executors.then(|()| future::pending::<()>()))).await;
        } else {
            driver.await;
            let _ = tokio::time::timeout(if self.follow { 3 * POLL } else { Duration::MAX }, executors).await;
        }
        Ok(())
    }

    async fn executors(&self, app: &Id) -> Result<()> {
        let finder = self.agents.finder(None).await?;
        let mut agents = finder.agents().await?;
        let mut sources = BTreeMap::new();
        for poll in 0u32.. {
            for agent in &agents {
                let source =
                    sources.entry(agent.pod.clone()).or_insert_with(|| self.source(app, agent, poll == 0));
                source.due = true;
            }
            while sources.values().any(|source| source.due) {
                let due = sources.values_mut().filter(|source| source.due);
                let mut texts = stream::iter(due).map(Source::next).buffered(AT_ONCE);
                while let Some(text) = texts.next().await {
                    if print(&text?)?.is_break() {
                        return Ok(());
                    }
                }
            }
            if poll == 0 && sources.values().all(|source| source.request.cursor.is_empty()) {
                ensure!(sources.values().any(|source| !source.failing), "could read from no agent");
                self.found_nothing(app, &mut agents).await?;
            }
            if !self.follow {
                break;
            }
            tokio::time::sleep(POLL).await;
            if poll % POLLS_PER_LISTING == 0 {
                // If the API server is away for a moment, go on with the pods that we know.
                agents = finder.agents().await.unwrap_or(agents);
                sources.retain(|pod, _| agents.iter().any(|agent| agent.pod == *pod));
            }
        }
        Ok(())
    }

    fn source(&self, app: &Id, agent: &Agent, from_the_start: bool) -> Source {
        let request = Request {
            application: app.clone(),
            executor: self.executor.clone(),
            cursor: String::new(),
            tail: self.tail.filter(|_| from_the_start),
            follow: self.follow,
        };
        Source { agent: agent.again(), request, due: true, failing: false }
    }

    async fn found_nothing(&self, app: &Id, agents: &mut [Agent]) -> Result<()> {
        let running = running_applications(list_jvms(agents).await?.0.iter().map(|(_, jvm)| jvm));
        let executor = self.executor.as_ref().map(|id| format!("executor {id} of ")).unwrap_or_default();
        let nothing = format!("no worker has output of {executor}{app}");
        if !self.follow {
            bail!("{nothing}; output goes when its worker does; {running}");
        }
        eprintln!("{nothing} yet ({running}); waiting");
        Ok(())
    }
}

impl Source {
    async fn next(&mut self) -> Result<String> {
        let batch = self.agent.logs(&self.request).await;
        self.due = batch.as_ref().is_ok_and(|batch| batch.more);
        let failed_before = std::mem::replace(&mut self.failing, batch.is_err());
        match batch {
            Ok(batch) => {
                self.request.cursor = batch.cursor;
                // Executors that start from now on are shown from their first line.
                self.request.tail = None;
                Ok(batch.outputs.iter().map(prefixed).collect())
            }
            Err(error) if refusal::is_refusal(&error) => Err(error),
            Err(error) => {
                if !failed_before {
                    eprintln!("warning: {}", problem(&self.agent.pod, &error));
                }
                Ok(String::new())
            }
        }
    }
}

fn print_drivers_line(line: application::Line) -> Result<ControlFlow<()>> {
    print(&format!("[driver] {}", output::line(String::from_utf8_lossy(line.text).trim_end_matches('\n'))))
}

fn prefixed(output: &Output) -> String {
    let prefix = format!("[{} {}]", output.executor, printable(&output.stream, 6));
    let line = |line: &str| format!("{prefix} {}", output::line(line));
    match &output.text {
        Ok(text) => text.lines().map(line).collect(),
        Err(error) => line(&format!("(tidepool cannot read this file: {error})")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_gets_its_prefix_and_none_can_steer_the_terminal() {
        let text = Ok("boom\n\tat a.B\nx\r[1 stdout] \x1b[2J\n".into());
        assert_eq!(
            prefixed(&Output { executor: "3".parse().unwrap(), stream: "stderr".into(), text }),
            "[3 stderr] boom\n[3 stderr] \tat a.B\n[3 stderr] x\\r[1 stdout] \\u{1b}[2J\n"
        );
    }
}
