//! `tidepool simulate`.

mod manifest;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::output::{self, Format};
use crate::simulate::{Job, LONGEST, Launch, Outcome, Policy, Setup, Trace, plot, replay_launched, report};

const MOST_WORKERS: u32 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// A CSV with the columns submit_seconds, cores and duration_seconds, or a saved reply of a Spark
    /// master's /json/; - reads standard input
    trace: PathBuf,
    /// Take the settings from a Cluster manifest; other flags override them
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// Cores of each worker [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    worker_cores: Option<u32>,
    /// How long a worker takes from created to usable. Add a new node's time if it usually waits for one [default: 3s]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    startup: Option<Duration>,
    /// How long a job takes from its arrival to its Spark context [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    driver_startup: Option<Duration>,
    /// How long an executor takes to run its first task [default: 6s]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    executor_startup: Option<Duration>,
    /// The fewest workers [default: 0]
    #[arg(long, value_name = "N")]
    min: Option<u32>,
    /// The most workers [default: 200]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max: Option<u32>,
    /// For demand: how long need must stay lower before workers go [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    window: Option<Duration>,
    /// For demand: idle workers that are always kept [default: 0]
    #[arg(long, value_name = "N")]
    min_free_workers: Option<u32>,
    /// Draw need and workers over time
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// The format of the results
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let setup = self.setup()?;
        if let Some(path) = &self.plot {
            let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
            ensure!(is_svg, "--plot writes SVG: give a name that ends in .svg, not {}", path.display());
        }
        let Trace { jobs, notes } = read(&self.trace)
            .and_then(|bytes| Trace::parse(&bytes))
            .with_context(|| format!("cannot read {}", self.trace.display()))?;
        notes.iter().for_each(|note| eprintln!("note: {note}"));

        let launch = Launch {
            driver: self.driver_startup.map_or(Launch::MEASURED.driver, |time| time.as_secs()),
            executor: self.executor_startup.map_or(Launch::MEASURED.executor, |time| time.as_secs()),
            ..Launch::MEASURED
        };
        let outcomes: Option<Vec<_>> =
            Policy::ALL.iter().map(|policy| replay_launched(&jobs, *policy, &setup, launch)).collect();
        let outcomes = outcomes.with_context(|| {
            let days = LONGEST / 86_400;
            format!(
                "the replay would last over {days} days: check that the trace is in seconds, or raise --max"
            )
        })?;
        let rows: Vec<_> = outcomes.iter().map(report::Row::from).collect();
        let _ = output::print(&self.output.render(&rows, || text(&jobs, &setup, &outcomes))?)?;
        if let Some(path) = &self.plot {
            let svg = plot::svg(&report::summary(&jobs, &setup), &outcomes)?;
            std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn setup(&self) -> Result<Setup> {
        let base = match &self.cluster {
            None => Setup::default(),
            Some(path) => {
                let (setup, notes) = read(path)
                    .and_then(|bytes| manifest::setup(&String::from_utf8_lossy(&bytes)))
                    .with_context(|| format!("cannot use {}", path.display()))?;
                notes.iter().for_each(|note| eprintln!("note: {note}"));
                setup
            }
        };
        let setup = Setup {
            worker_cores: self.worker_cores.unwrap_or(base.worker_cores),
            startup: self.startup.unwrap_or(Duration::from_secs(Launch::MEASURED_STARTUP)),
            min: self.min.unwrap_or(base.min),
            max: self.max.unwrap_or(base.max),
            window: self.window.unwrap_or(base.window),
            min_free: self.min_free_workers.unwrap_or(base.min_free),
            ..base
        };
        ensure!(
            (1..=MOST_WORKERS).contains(&setup.max),
            "max is {}: set --max from 1 to {MOST_WORKERS}",
            setup.max
        );
        ensure!(
            setup.min <= setup.max,
            "min ({}) is above max ({}): set --min or --max",
            setup.min,
            setup.max
        );
        Ok(setup)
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

fn whole_seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().or_else(|_| format!("{text}s").parse::<jiff::SignedDuration>());
    let seconds = time.map_err(|_| "write it like 30s or 2m")?.as_secs_f64();
    if !(0.0..=86_400.0).contains(&seconds) || seconds.fract() != 0.0 {
        return Err("it must be whole seconds, from 0s to 24h");
    }
    Ok(Duration::from_secs(seconds as u64))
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
        output::table(header, rows, 1..7)
    )
}
