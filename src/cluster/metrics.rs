//! The operator's metrics. Each cluster keeps a few plain numbers, and series are made of them when
//! scraped, so those of a deleted Cluster are simply not made.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, Histogram, HistogramOpts, IntCounter, Opts, Registry, TextEncoder,
    exponential_buckets,
};
use strum::IntoEnumIterator;
use tidepool_api::ObjectKey;
use tidepool_api::reason::{Cause, WorkerState};
use tidepool_api::status::{ClusterStatus, WorkerCounts};
use tidepool_common::lock;
use tidepool_wire::exchange::{self, GatewayReport};

use super::action::{Action, Outcomes};
use super::demand::Requested;
use super::meter::Totals;
use super::state::ClusterState;
use crate::runtime::conditions::holds;
use crate::runtime::writer::Outcome;
use crate::spark::master::Master;

pub struct Metrics {
    registry: Registry,
    rounds: Histogram,
    failed_rounds: IntCounter,
    polls: Histogram,
    startups: Histogram,
    clusters: Mutex<BTreeMap<ObjectKey, Numbers>>,
}

#[derive(Default)]
struct Numbers {
    /// `None` while the spec is invalid.
    pods: Option<Pods>,
    /// `None` while the master's word is unknown, which is not zero.
    spark: Option<Spark>,
    /// `None` without a gateway that answers.
    gateway: Option<Box<GatewayReport>>,
    conditions: Vec<(String, String, bool)>,
    waiting: BTreeMap<String, u32>,
    created: u64,
    stopped: BTreeMap<Cause, u64>,
    failed_polls: u64,
    usage: Totals,
}

struct Pods {
    counts: WorkerCounts,
    headroom: u32,
    running: u32,
    states: BTreeMap<WorkerState, u32>,
}

struct Spark {
    alive: f64,
    busy: f64,
    cores: f64,
    cores_used: f64,
    waiting: f64,
    longest_wait: f64,
}

impl From<&Master> for Spark {
    fn from(master: &Master) -> Self {
        Self {
            alive: master.alive().count() as f64,
            busy: master.alive().filter(|worker| worker.cores_used > 0).count() as f64,
            cores: master.alive().map(|worker| f64::from(worker.cores)).fold(0.0, |sum, cores| sum + cores),
            cores_used: master
                .alive()
                .map(|worker| f64::from(worker.cores_used))
                .fold(0.0, |sum, cores| sum + cores),
            waiting: master.waiting().count() as f64,
            longest_wait: master.waiting().map(|application| application.age_millis).max().unwrap_or(0)
                as f64
                / 1000.0,
        }
    }
}

type Read = fn(&Numbers) -> Option<f64>;

/// The first nine are SPYT's.
const GAUGES: &[(&str, &str, Read)] = &[
    ("user_slots", "Worker slots that the allocator granted.", |n| {
        Some(n.pods.as_ref()?.counts.slots.into())
    }),
    ("running_jobs", "Worker pods that are running and not fenced.", |n| {
        Some(n.pods.as_ref()?.running.into())
    }),
    ("planned_jobs", "Slots whose worker is not running yet.", |n| {
        n.pods.as_ref().map(|pods| pods.counts.slots.saturating_sub(pods.running).into())
    }),
    ("max_workers", "Workers that the master lists as alive.", |n| Some(n.spark.as_ref()?.alive)),
    ("busy_workers", "Alive workers with cores in use.", |n| Some(n.spark.as_ref()?.busy)),
    ("waiting_apps", "Applications that have never had an executor.", |n| Some(n.spark.as_ref()?.waiting)),
    ("cores", "Cores that alive workers offer.", |n| Some(n.spark.as_ref()?.cores)),
    ("cores_used", "Cores in use on alive workers.", |n| Some(n.spark.as_ref()?.cores_used)),
    ("max_wait_app_time_seconds", "Age of the oldest application that has never had an executor.", |n| {
        Some(n.spark.as_ref()?.longest_wait)
    }),
    ("need_workers", "Workers that cannot be stopped, plus those that unmet demand would fill.", |n| {
        Some(n.pods.as_ref()?.counts.need.into())
    }),
    ("wanted_workers", "Slots that the autoscaler asks for.", |n| {
        Some(n.pods.as_ref()?.counts.wanted.into())
    }),
    ("headroom_workers", "The part of wanted that is learned headroom.", |n| {
        Some(n.pods.as_ref()?.headroom.into())
    }),
    ("outdated_workers", "Workers started from an earlier spec.", |n| {
        Some(n.pods.as_ref()?.counts.outdated.into())
    }),
];

/// Takes the values of a series' own labels, and its value.
type Emit<'a> = &'a mut dyn FnMut(&[&str], f64);

struct Family {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    read: fn(&Numbers, Emit),
}

fn usage<const OF: usize>(numbers: &Numbers, emit: Emit) {
    for ((queue, role, state), amounts) in &numbers.usage {
        emit(&[queue, role, state.into()], amounts[OF]);
    }
}

const ACCOUNT: &[&str] = &["queue", "role", "state"];

const FAMILIES: &[Family] = &[
    Family {
        name: "usage_core_seconds_total",
        help: "CPU that pods requested.",
        labels: ACCOUNT,
        read: usage::<0>,
    },
    Family {
        name: "usage_memory_byte_seconds_total",
        help: "Memory that pods requested.",
        labels: ACCOUNT,
        read: usage::<1>,
    },
    Family {
        name: "usage_gpu_seconds_total",
        help: "GPUs that pods requested.",
        labels: ACCOUNT,
        read: usage::<2>,
    },
    Family {
        name: "workers",
        help: "Worker pods by state.",
        labels: &["state"],
        read: |n, emit| {
            for (pods, state) in
                n.pods.iter().flat_map(|pods| WorkerState::iter().map(move |state| (pods, state)))
            {
                emit(&[state.into()], pods.states.get(&state).copied().unwrap_or(0).into());
            }
        },
    },
    Family {
        name: "condition",
        help: "Each condition of the Cluster with its current reason: 1 if true, 0 if false.",
        labels: &["type", "reason"],
        read: |n, emit| {
            n.conditions.iter().for_each(|(kind, reason, holds)| emit(&[kind, reason], (*holds).into()))
        },
    },
    Family {
        name: "waiting",
        help: "Entries of status.waiting by reason.",
        labels: &["reason"],
        read: |n, emit| n.waiting.iter().for_each(|(reason, count)| emit(&[reason], (*count).into())),
    },
    Family {
        name: "workers_created_total",
        help: "Worker pods created.",
        labels: &[],
        read: |n, emit| emit(&[], n.created as f64),
    },
    Family {
        name: "workers_stopped_total",
        help: "Worker pods deleted, by cause.",
        labels: &["cause"],
        // A counter that is born at 1 shows no increase, so each starts at 0.
        read: |n, emit| {
            Cause::iter()
                .for_each(|cause| emit(&[cause.into()], n.stopped.get(&cause).copied().unwrap_or(0) as f64))
        },
    },
    Family {
        name: "poll_failures_total",
        help: "Rounds without a reading of the master.",
        labels: &[],
        read: |n, emit| emit(&[], n.failed_polls as f64),
    },
    Family {
        name: "connect_calls",
        help: "Spark Connect calls in flight, held for the server or relayed to it.",
        labels: &["state"],
        read: |n, emit| {
            let Some(gateway) = &n.gateway else { return };
            emit(&["Held"], gateway.held.into());
            emit(&["Relayed"], gateway.calls.saturating_sub(gateway.held).into());
        },
    },
    Family {
        name: "gateway_requests_total",
        help: "Spark Connect calls and requests for pages, by outcome, since the gateway started.",
        labels: &["outcome"],
        read: |n, emit| {
            let Some(gateway) = &n.gateway else { return };
            for outcome in exchange::Outcome::iter().map(<&str>::from) {
                emit(&[outcome], gateway.requests.get(outcome).copied().unwrap_or(0) as f64);
            }
        },
    },
];

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let histogram = |name: &str, help: &str, least: f64| {
            let histogram = Histogram::with_opts(
                HistogramOpts::new(name, help).buckets(exponential_buckets(least, 2.0, 13)?),
            )?;
            registry.register(Box::new(histogram.clone())).map(|()| histogram)
        };
        let failed_rounds =
            IntCounter::new("tidepool_reconcile_errors_total", "Rounds in which a write failed.")?;
        registry.register(Box::new(failed_rounds.clone()))?;
        Ok(Self {
            rounds: histogram(
                "tidepool_reconcile_duration_seconds",
                "Time for one round of one cluster.",
                0.002,
            )?,
            polls: histogram("tidepool_poll_duration_seconds", "Time to read one master.", 0.002)?,
            startups: histogram(
                "tidepool_worker_startup_seconds",
                "Time from pod created to worker registered.",
                0.5,
            )?,
            failed_rounds,
            registry,
            clusters: Mutex::default(),
        })
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn round(&self, took: Duration, failed: bool) {
        self.rounds.observe(took.as_secs_f64());
        self.failed_rounds.inc_by(failed.into());
    }

    pub fn poll(&self, took: Duration) {
        self.polls.observe(took.as_secs_f64());
    }

    pub fn forget(&self, key: &ObjectKey) {
        lock(&self.clusters).remove(key);
    }

    pub fn record(
        &self,
        key: &ObjectKey,
        state: &ClusterState,
        requested: &Requested,
        status: &ClusterStatus,
        outcomes: &Outcomes,
    ) {
        let mut pods = Pods {
            counts: status.workers,
            headroom: requested.request.groups.iter().map(|group| group.headroom).sum(),
            running: state.running(),
            states: BTreeMap::new(),
        };
        for worker in &state.workers {
            *pods.states.entry(worker.shown_state()).or_default() += 1;
            worker.startup.iter().for_each(|took| self.startups.observe(took.as_secs_f64()));
        }
        self.edit(key, status, |numbers| {
            numbers.pods = Some(pods);
            numbers.gateway = state.observed.gateway.clone().map(Box::new);
            numbers.spark = state.snapshot().map(|snapshot| Spark::from(&snapshot.master));
            let expects_master = !state.cluster().stopping() && state.sleep.explain().is_none();
            numbers.failed_polls += u64::from(numbers.spark.is_none() && expects_master);
            for (action, _) in outcomes.iter().filter(|(_, outcome)| *outcome == Outcome::Done) {
                numbers.created += u64::from(matches!(action, Action::Create(_)));
                let (pod, cause) = match action {
                    Action::Delete { pod, cause, .. } => (pod, *cause),
                    Action::ForceDelete { pod } => (pod, Cause::Ended),
                    _ => continue,
                };
                if state.workers.iter().any(|worker| worker.pod.uid == pod.uid) {
                    *numbers.stopped.entry(cause).or_default() += 1
                }
            }
        });
    }

    pub fn record_usage(&self, key: &ObjectKey, totals: &Totals) {
        lock(&self.clusters).entry(key.clone()).or_default().usage.clone_from(totals);
    }

    pub fn record_invalid(&self, key: &ObjectKey, status: &ClusterStatus) {
        self.edit(key, status, |numbers| (numbers.pods, numbers.spark, numbers.gateway) = Default::default());
    }

    fn edit(&self, key: &ObjectKey, status: &ClusterStatus, edit: impl FnOnce(&mut Numbers)) {
        let mut clusters = lock(&self.clusters);
        let numbers = clusters.entry(key.clone()).or_default();
        numbers.conditions =
            status.conditions.iter().map(|c| (c.type_.clone(), c.reason.clone(), holds(c))).collect();
        numbers.waiting.clear();
        for waiting in &status.waiting {
            *numbers.waiting.entry(waiting.reason.clone()).or_default() += 1;
        }
        edit(numbers);
    }

    /// One family at a time, so that a scrape of a thousand clusters holds little but its text.
    pub fn render(&self, page: &mut String) -> prometheus::Result<()> {
        TextEncoder::new().encode_utf8(&self.registry.gather(), page)?;
        let clusters = lock(&self.clusters);
        let mut family = |name: &str, help: &str, own: &[&str], read: &dyn Fn(&Numbers, Emit)| {
            let options = Opts::new(name, help).namespace("tidepool");
            let labels = [&["namespace", "cluster"], own].concat();
            let counters = CounterVec::new(options.clone(), &labels)?;
            let gauges = GaugeVec::new(options, &labels)?;
            for (key, numbers) in clusters.iter() {
                read(numbers, &mut |own, value| {
                    let values = [&[key.namespace.as_str(), &key.name], own].concat();
                    match name.ends_with("_total") {
                        true => counters.with_label_values(&values).inc_by(value),
                        false => gauges.with_label_values(&values).set(value),
                    }
                });
            }
            let mut filled = counters.collect();
            filled.extend(gauges.collect());
            filled.retain(|family| !family.get_metric().is_empty());
            TextEncoder::new().encode_utf8(&filled, page)
        };
        for (name, help, read) in GAUGES {
            family(name, help, &[], &|numbers, emit| {
                if let Some(value) = read(numbers) {
                    emit(&[], value);
                }
            })?;
        }
        FAMILIES.iter().try_for_each(|f| family(f.name, f.help, f.labels, &f.read))
    }
}
