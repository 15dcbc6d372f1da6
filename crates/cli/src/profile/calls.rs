//! `tidepool profile --method`

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tidepool_common::table;
use tidepool_common::text::printable;
use tidepool_common::units::{self, or_unknown};
use tidepool_wire::jvm::Jvm;
use tidepool_wire::probe::{self, Calls, Finding, Kind, Timing};
use tidepool_wire::timing::{Request, Timed};

use crate::agents::{Agent, describe, problem};

const VALUES_SHOWN: usize = 20;

/// What each JVM found, with its name. One refusal ends it for all.
pub async fn gather(targets: &[&(&Agent, Jvm)], request: &Request) -> Result<Vec<(String, Timed)>> {
    let ask = async |at: usize| {
        let (agent, jvm) = targets[at];
        let method = &request.method;
        let name = describe(&agent.pod, jvm);
        let mut outcome = agent.again().time(jvm.pid, request).await;
        if let Err(error) = &outcome
            && request.argument.is_none()
            && !method.name.contains('*')
        {
            eprintln!("warning: {}; trying its flight recorder", problem(&name, error));
            let plain =
                probe::Request { kind: Kind::Method, seconds: request.seconds, method: Some(method.clone()) };
            outcome = agent.again().probe(jvm.pid, &plain).await.and_then(|finding| match finding {
                Finding::Method(calls) => Ok(Ok(calls.into())),
                _ => bail!("its agent answered another question"),
            });
        }
        (at, name, outcome)
    };
    let mut replies = FuturesUnordered::from_iter((0..targets.len()).map(ask));
    let mut findings = BTreeMap::new();
    while let Some((at, name, outcome)) = replies.next().await {
        match outcome {
            Ok(Ok(timed)) => _ = findings.insert(at, (name, timed)),
            Ok(Err(why)) => bail!("{name} refuses {}: {}", request.method, printable(&why, 500)),
            Err(error) => eprintln!("warning: {}", problem(&name, &error)),
        }
    }
    ensure!(!findings.is_empty(), "no JVM could be profiled");
    Ok(findings.into_values().collect())
}

/// An error if no JVM knows the method, which is a mistake in the question.
pub fn report(request: &Request, findings: &[(String, Timed)]) -> Result<String> {
    check(request, findings)?;
    let mut called = Vec::new();
    let mut notes = String::new();
    for (jvm, timed) in findings {
        let note = match &timed.calls {
            Calls::NoSuchClass { .. } => "the class is not loaded here".into(),
            Calls::NoSuchMethod => "the class has no such method here".into(),
            Calls::Exact(timings) if timings.iter().all(|timing| timing.calls == 0) => {
                "never called here".into()
            }
            Calls::Exact(timings) => {
                called.extend(
                    timings
                        .iter()
                        .filter(|timing| timing.calls > 0)
                        .map(|timing| (jvm.as_str(), timing.clone())),
                );
                continue;
            }
            Calls::Estimate { samples: 0, of } => {
                let samples = units::count(*of, "CPU sample");
                format!("estimate: the class is loaded, but the method was in none of {samples}")
            }
            Calls::Estimate { samples, of } => {
                format!(
                    "estimate: {} of CPU samples ({samples} of {of})",
                    units::percent(*samples as f64 / *of as f64)
                )
            }
        };
        notes += &format!("{jvm}: {note}\n");
    }
    if called.iter().any(|(jvm, _)| *jvm != called[0].0) {
        called.extend(totals(&called).into_iter().map(|total| ("all", total)));
    }
    let row = |(jvm, timing): &(&str, Timing)| {
        let [total, min, max] =
            [timing.total, timing.min, timing.max].map(|time| or_unknown(time, units::time));
        [jvm.to_string(), printable(&timing.method, 300), timing.calls.to_string(), total, min, max]
    };
    let header = ["JVM", "METHOD", "CALLS", "TOTAL", "MIN", "MAX"];
    let exact = (!called.is_empty()).then(|| table(header, called.iter().map(row), 2..6));
    Ok(exact.unwrap_or_default() + &notes + &values(findings))
}

fn check(Request { method, argument, .. }: &Request, findings: &[(String, Timed)]) -> Result<()> {
    let classes = method.classes().join(" or ");
    let mut near = [Vec::new(), Vec::new()];
    let mut is_loaded = false;
    for (_, timed) in findings {
        match &timed.calls {
            Calls::NoSuchClass { near: classes } => near[0].extend(classes),
            Calls::NoSuchMethod => is_loaded = true,
            _ => return Ok(()),
        }
        near[1].extend(&timed.near);
    }
    let mut seen = BTreeSet::new();
    let near = near[usize::from(is_loaded)].iter().filter(|name| seen.insert(**name)).take(5);
    let near = Vec::from_iter(near.map(|name| printable(name, 300))).join(", ");
    let offer = if near.is_empty() { String::new() } else { format!("; near names: {near}") };
    ensure!(is_loaded, "no such class: no JVM has loaded {classes}{offer}");
    let with =
        argument.map(|number| format!(" and {}", units::count(number, "parameter"))).unwrap_or_default();
    bail!(
        "no such method: {classes} is loaded, but has no `{}` with code of its own{with}; if it is inherited, name the \
         class that declares it{offer}",
        method.name
    )
}

/// For each method, over all JVMs.
fn totals(called: &[(&str, Timing)]) -> Vec<Timing> {
    let mut all = BTreeMap::<&str, Timing>::new();
    for (_, timing) in called {
        let join =
            |a: Option<f64>, b: Option<f64>, by: fn(f64, f64) -> f64| a.into_iter().chain(b).reduce(by);
        let add = |sum: &mut Timing| {
            sum.calls = sum.calls.saturating_add(timing.calls);
            sum.total = join(sum.total, timing.total, |a, b| a + b);
            sum.min = join(sum.min, timing.min, f64::min);
            sum.max = join(sum.max, timing.max, f64::max);
        };
        all.entry(&timing.method).and_modify(add).or_insert(timing.clone());
    }
    all.into_values().collect()
}

fn values(findings: &[(String, Timed)]) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    for (method, value, count) in findings.iter().flat_map(|(_, timed)| &timed.values) {
        let sum = counts.entry((method, value)).or_default();
        *sum = sum.saturating_add(*count);
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let row = |((method, value), count): &((&String, &String), u64)| {
        [count.to_string(), printable(method, 300), printable(value, 300)]
    };
    let mut text = String::new();
    if !counts.is_empty() {
        text += &format!(
            "\n{}",
            table(["CALLS", "METHOD", "ARGUMENT"], counts.iter().take(VALUES_SHOWN).map(row), 0..1)
        );
    }
    if let Some(more @ 1..) = counts.len().checked_sub(VALUES_SHOWN) {
        text += &format!("And {}.\n", units::count(more, "rarer value"));
    }
    if let shortfall @ 1.. = findings.iter().fold(0, |sum, (_, timed)| timed.shortfall.saturating_add(sum)) {
        text += &format!(
            "There were too many different values to keep, so each count may lack up to {shortfall}.\n"
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(findings: Vec<impl Into<Timed>>) -> Result<String, String> {
        let named = Vec::from_iter(
            findings.into_iter().enumerate().map(|(n, finding)| (format!("jvm {n}"), finding.into())),
        );
        let request = Request { method: "a.B.m".parse().unwrap(), seconds: 1, argument: None };
        report(&request, &named).map_err(|error| error.to_string())
    }

    fn timing(calls: u64) -> Timing {
        Timing { method: "a.B$.m()".into(), calls, total: Some(1.5), min: Some(2e-6), max: None }
    }

    #[test]
    fn what_no_jvm_has_is_an_error_with_near_names() {
        let unloaded = || Calls::NoSuchClass { near: vec!["x.B$".into()] };
        let error = "no such class: no JVM has loaded a.B or a.B$; near names: x.B$";
        assert_eq!(shown(vec![unloaded(), unloaded()]), Err(error.into()));
        let error =
            shown(vec![unloaded().into(), Timed { near: vec!["n".into()], ..Calls::NoSuchMethod.into() }]);
        assert!(error.is_err_and(
            |message| message.starts_with("no such method") && message.ends_with("near names: n")
        ));
    }

    #[test]
    fn each_jvm_says_whether_it_counted_estimated_or_saw_nothing() {
        let text = shown(vec![
            Calls::Exact(vec![timing(7), timing(0)]),
            Calls::Exact(vec![timing(0)]),
            Calls::NoSuchClass { near: Vec::new() },
            Calls::Estimate { samples: 1, of: 4 },
        ]);
        let expected = "JVM    METHOD    CALLS  TOTAL     MIN  MAX\n\
                        jvm 0  a.B$.m()      7  1.5 s  2.0 µs    -\n\
                        jvm 1: never called here\n\
                        jvm 2: the class is not loaded here\n\
                        jvm 3: estimate: 25.0% of CPU samples (1 of 4)\n";
        assert_eq!(text.unwrap(), expected);
    }

    #[test]
    fn calls_and_values_add_up_over_jvms() {
        let jvm = |value: &str, shortfall| Timed {
            values: vec![("m()".into(), "both".into(), 3), ("m()".into(), value.into(), 4)],
            shortfall,
            ..Calls::Exact(vec![timing(7)]).into()
        };
        let text = shown(vec![jvm("one", 0), jvm("other", 2)]).unwrap();
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(
            words.contains("all a.B$.m() 14 3.0 s 2.0 µs - CALLS METHOD ARGUMENT 6 m() both 4 m() one"),
            "{text}"
        );
        assert!(words.ends_with("may lack up to 2."));
    }
}
