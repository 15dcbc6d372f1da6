//! `tidepool simulate`.

mod advice;
mod manifest;
mod past;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use jiff::Timestamp;
use kube::ResourceExt;
use tidepool_simulate::{Job, LONGEST, Outcome, Policy, Setup, Trace, plot, replay, report};
use tidepool_wire::usage::{Query, Span};

use self::manifest::Settings;
use super::output::{self, Format};
use super::{archive, flags};
use crate::scope::NamespaceArgs;
use crate::target::bare;

const MOST_WORKERS: u32 = 1_000_000;
const MOST_CHOICES: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    /// A Cluster with history; or a CSV with the columns submit_seconds, cores and duration_seconds, or a saved reply of a
    /// Spark master's /json/; - reads standard input
    trace: PathBuf,
    /// Take the settings from a Cluster manifest; other flags override them
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// Cores of each worker. This and the next four take several values, as in 2,4,8 [default: 4]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    worker_cores: Vec<u32>,
    /// The fewest workers [default: 0]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    min: Vec<u32>,
    /// The most workers [default: 200]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    max: Vec<u32>,
    /// For demand: how long need must stay lower before workers go [default: 30s]
    #[arg(long, value_name = "TIME", value_delimiter = ',', value_parser = flags::replay_time)]
    window: Vec<Duration>,
    /// For demand: idle workers that are always kept [default: 0]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    min_free_workers: Vec<u32>,
    /// How long a worker takes from created to usable. Add a new node's time if it usually waits for one [default: 2s, or as recorded]
    #[arg(long, value_name = "TIME", value_parser = flags::replay_time)]
    startup: Option<Duration>,
    /// How long a job takes from its arrival until it registers with the master [default: 4s]
    #[arg(long, value_name = "TIME", value_parser = flags::replay_time)]
    driver_startup: Option<Duration>,
    /// How long an executor takes to run its first task [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = flags::replay_time)]
    executor_startup: Option<Duration>,
    /// Draw need and workers over time
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// The format of the results
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    namespaces: NamespaceArgs,
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        if let Some(path) = &self.plot {
            let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
            ensure!(is_svg, "--plot writes SVG: give a name that ends in .svg, not {}", path.display());
        }
        let name = bare(self.trace.to_str().unwrap_or("/")).to_owned();
        let is_past = name != "-" && !name.contains(['.', '/']) && !self.trace.exists();
        let (jobs, mut base) = if is_past { self.past(&name).await? } else { self.file()? };
        if let Some(path) = &self.cluster {
            let written = read(path).and_then(|bytes| manifest::settings(&String::from_utf8_lossy(&bytes)));
            let written = written.with_context(|| format!("cannot use {}", path.display()))?;
            base = Settings { setup: Setup { startup: base.setup.startup, ..written.setup }, ..written };
        }
        for note in &base.notes {
            eprintln!("note: {note}");
        }
        base.setup.startup = self.startup.unwrap_or(base.setup.startup);
        base.setup.driver_startup = self.driver_startup.unwrap_or(base.setup.driver_startup);
        base.setup.executor_startup = self.executor_startup();
        let run = |policy, setup: &Setup| {
            replay(&jobs, policy, setup).with_context(|| {
                let days = LONGEST / 86_400;
                format!("the replay would last over {days} days: check that the trace is in seconds, or raise --max")
            })
        };
        let setups = self.setups(base.setup, is_past)?;
        if let ([setup], false) = (&setups[..], is_past) {
            let outcomes =
                Policy::ALL.iter().map(|policy| run(*policy, setup)).collect::<Result<Vec<_>>>()?;
            let rows: Vec<_> = outcomes.iter().map(report::Row::from).collect();
            let _ = output::print(&self.output.render(&rows, || text(&jobs, setup, &outcomes))?)?;
            return self.draw(&report::summary(&jobs, setup), &outcomes);
        }
        let mut tried = vec![(base.setup, run(base.policy, &base.setup)?)];
        self.draw(&report::summary(&jobs, &base.setup), std::slice::from_ref(&tried[0].1))?;
        for setup in setups.iter().filter(|other| (Policy::Demand, **other) != (base.policy, base.setup)) {
            tried.push((*setup, Outcome { history: Vec::new(), ..run(Policy::Demand, setup)? }));
        }
        let choices = advice::choices(&tried);
        let summary = report::summary(&jobs, &base.setup);
        let text = || format!("{summary}\n{}", advice::text(&choices, tried.len(), &base.target));
        output::print(&self.output.render(&choices, text)?).map(drop)
    }

    fn executor_startup(&self) -> Duration {
        self.executor_startup.unwrap_or(Setup::default().executor_startup)
    }

    fn file(&self) -> Result<(Vec<Job>, Settings)> {
        ensure!(
            self.span.since.is_none() && self.span.until.is_none(),
            "--since and --until are for a Cluster's past"
        );
        let trace = read(&self.trace).and_then(|bytes| Trace::parse(&bytes));
        let Trace { jobs, notes } = trace.with_context(|| format!("cannot read {}", self.trace.display()))?;
        for note in &notes {
            eprintln!("note: {note}");
        }
        let setup = Setup::default();
        Ok((jobs, Settings { setup, policy: Policy::Demand, target: "NAME".into(), notes: Vec::new() }))
    }

    async fn past(&mut self, name: &str) -> Result<(Vec<Job>, Settings)> {
        let query = Query::new(self.span.sheets(Timestamp::now())?, None);
        let found = self.namespaces.cluster(name).await;
        let (client, cluster) = found.with_context(|| format!("there is no file {name:?}"))?;
        let report = archive::usage(&client, &cluster, &query).await;
        let report = report.with_context(|| format!("cannot read the past of {}", cluster.name_any()))?;
        let jobs = past::jobs(&report, self.executor_startup().as_secs());
        let gaps = report.gaps(&query);
        ensure!(!jobs.is_empty(), "{name} has no job on record in that range. {}", gaps.join("; "));
        let mut settings = manifest::settings(&serde_json::to_string(&cluster)?)?;
        if let Some(seconds) = report.startup_seconds() {
            settings.setup.startup = Duration::from_secs(seconds);
        }
        settings.notes.extend(gaps);
        Ok((jobs, settings))
    }

    /// Every combination of the flags' values. If none is given, a Cluster's past is tried with the usual ones.
    fn setups(&mut self, base: Setup, is_past: bool) -> Result<Vec<Setup>> {
        fn vary<T: Copy>(setups: Vec<Setup>, values: &[T], set: fn(&mut Setup) -> &mut T) -> Vec<Setup> {
            let with = |mut setup: Setup, value: T| {
                *set(&mut setup) = value;
                setup
            };
            let varied = setups.iter().flat_map(|setup| values.iter().map(|value| with(*setup, *value)));
            if values.is_empty() { setups } else { varied.take(MOST_CHOICES + 1).collect() }
        }
        let numbers = [&self.worker_cores, &self.min, &self.max, &self.min_free_workers];
        if is_past && self.window.is_empty() && numbers.iter().all(|values| values.is_empty()) {
            self.window = [10, 30, 120, 600].map(Duration::from_secs).into();
            self.min_free_workers = vec![0, 1, 2];
        }
        let setups = vary(vec![base], &self.worker_cores, |setup| &mut setup.worker_cores);
        let setups = vary(setups, &self.min, |setup| &mut setup.min);
        let setups = vary(setups, &self.max, |setup| &mut setup.max);
        let setups = vary(setups, &self.window, |setup| &mut setup.window);
        let setups = vary(setups, &self.min_free_workers, |setup| &mut setup.min_free);
        ensure!(
            setups.len() <= MOST_CHOICES,
            "that is more than {MOST_CHOICES} combinations: give fewer values"
        );
        for Setup { min, max, .. } in &setups {
            ensure!((1..=MOST_WORKERS).contains(max), "max is {max}: set --max from 1 to {MOST_WORKERS}");
            ensure!(min <= max, "min ({min}) is above max ({max}): set --min or --max");
        }
        Ok(setups)
    }

    fn draw(&self, title: &str, outcomes: &[Outcome]) -> Result<()> {
        let Some(path) = &self.plot else { return Ok(()) };
        std::fs::write(path, plot::svg(title, outcomes)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    if path != Path::new("-") {
        return Ok(std::fs::read(path)?);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn text(jobs: &[Job], setup: &Setup, outcomes: &[Outcome]) -> String {
    let header =
        ["POLICY", "COST", "WORKER HOURS", "MEAN DELAY", "P95 DELAY", "STARTS", "TASKS LOST", "WHAT IT IS"];
    let rows = outcomes.iter().map(|outcome| {
        [
            outcome.policy.name().to_owned(),
            format!("{:.2}x", outcome.cost),
            format!("{:.1}", outcome.worker_seconds as f64 / 3600.0),
            format!("{:.1} s", outcome.mean_delay),
            format!("{} s", outcome.p95_delay),
            outcome.worker_starts.to_string(),
            outcome.tasks_lost.to_string(),
            outcome.policy.about().to_owned(),
        ]
    });
    format!(
        "{}\n\n{}\nCost is the worker time paid for, over the least that the work needs.\n\
         Delay is how much later a job ends than if all its cores had worked from its arrival.\n",
        report::summary(jobs, setup),
        tidepool_common::table(header, rows, 1..7)
    )
}
