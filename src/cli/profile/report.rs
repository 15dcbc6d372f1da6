//! Findings about threads, buffers and methods, as text. Each comes with the name of its JVM.

use std::collections::BTreeSet;

use anyhow::bail;

use crate::agent::probe::{Buffers, Calls, Method, Threads};
use crate::cli::output::table;
use crate::cli::units::{self, or_unknown};
use crate::text::printable;

const POOLS_SHOWN: usize = 5;

pub fn threads(jvm: &str, threads: &Threads) -> String {
    let mut text = format!("{jvm}: {}", units::count(threads.total, "thread"));
    if let Some(limit) = threads.limit {
        text += &format!("; {} of {} in use under {}", limit.used, limit.max, limit.source.setting());
    }
    let rows = threads.pools.iter().take(POOLS_SHOWN).map(|pool| {
        let place =
            pool.mostly_in.as_deref().unwrap_or(if threads.dump.is_ok() { "(idle)" } else { units::UNKNOWN });
        [pool.threads.to_string(), printable(&pool.name, 100), printable(place, 200)]
    });
    text += &format!("\n{}", table(["THREADS", "POOL", "MOSTLY IN"], rows, 0..1));
    if let Some(limit) = threads.limit.filter(|limit| limit.is_near()) {
        text += "It is near its thread limit, and more memory will not help. ";
        text += &match threads.pools.first().filter(|pool| pool.threads >= limit.used / 3) {
            Some(pool) => format!(
                "The pool \"{}\" holds {} and is the likely leak: bound it, or shut it down after use.\n",
                printable(&pool.name, 100),
                units::count(pool.threads, "thread")
            ),
            None => {
                "No pool of this JVM stands out: look at the other processes, or raise the limit.\n".into()
            }
        };
    }
    if let Err(problem) = &threads.dump {
        text += &format!("No dump, so the kernel has cut these names short: {}\n", printable(problem, 500));
    }
    text
}

pub fn buffers(findings: &[(String, Buffers)]) -> String {
    let row = |(jvm, Buffers { direct, mapped }): &(String, Buffers)| {
        [
            jvm.clone(),
            or_unknown(*direct, |direct| direct.count.to_string()),
            or_unknown(*direct, |direct| units::bytes(direct.bytes)),
            or_unknown(*direct, |direct| units::bytes(direct.max_bytes)),
            or_unknown(*mapped, |mapped| mapped.count.to_string()),
            or_unknown(*mapped, |mapped| units::bytes(mapped.bytes)),
        ]
    };
    table(["JVM", "DIRECT", "SIZE", "LIMIT", "MAPPED", "SIZE"], findings.iter().map(row), 1..6)
        + "\nMapped buffers are an estimate: the files that the process maps shared.\n"
}

/// An error if no JVM knows the method, which is a mistake in the question.
pub fn calls(method: &Method, findings: &[(String, Calls)]) -> anyhow::Result<String> {
    let classes = method.classes().join(" or ");
    let unloaded = |(_, calls): &(String, Calls)| match calls {
        Calls::NoSuchClass { near } => {
            Some(near.iter().map(|class| printable(class, 300)).collect::<Vec<_>>())
        }
        _ => None,
    };
    if let Some(near) = findings.iter().map(unloaded).collect::<Option<Vec<_>>>() {
        let mut seen = BTreeSet::new();
        let near: Vec<_> =
            near.concat().into_iter().filter(|class| seen.insert(class.clone())).take(5).collect();
        match near[..] {
            [] => bail!("no such class: no JVM has loaded {classes}, nor any with a like name"),
            _ => bail!("no such class: no JVM has loaded {classes}; near names: {}", near.join(", ")),
        }
    }
    if findings.iter().all(|(_, calls)| matches!(calls, Calls::NoSuchMethod | Calls::NoSuchClass { .. })) {
        bail!(
            "no such method: {classes} is loaded, but has no `{}` with code of its own; if it is inherited, name the class that declares it",
            method.name
        );
    }

    let (mut rows, mut notes) = (Vec::new(), String::new());
    for (jvm, calls) in findings {
        let note = match calls {
            Calls::NoSuchClass { .. } => "the class is not loaded here".into(),
            Calls::NoSuchMethod => "the class has no such method here".into(),
            Calls::Exact(timings) if timings.iter().all(|timing| timing.calls == 0) => {
                "never called here".into()
            }
            Calls::Exact(timings) => {
                rows.extend(timings.iter().filter(|timing| timing.calls > 0).map(|timing| {
                    let [total, min, max] =
                        [timing.total, timing.min, timing.max].map(|time| or_unknown(time, units::time));
                    [jvm.clone(), printable(&timing.method, 300), timing.calls.to_string(), total, min, max]
                }));
                continue;
            }
            Calls::Estimate { samples: 0, of } => {
                format!(
                    "estimate: the class is loaded, but the method was in none of {}",
                    units::count(*of, "CPU sample")
                )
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
    if findings.iter().any(|(_, calls)| matches!(calls, Calls::Estimate { .. })) {
        notes += "Exact counts and times need Java 25, which also notices a misspelt method.\n";
    }
    let exact =
        (!rows.is_empty()).then(|| table(["JVM", "METHOD", "CALLS", "TOTAL", "MIN", "MAX"], rows, 2..6));
    Ok(exact.unwrap_or_default() + &notes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::probe::Timing;

    fn report(findings: Vec<Calls>) -> Result<String, String> {
        let named: Vec<_> =
            findings.into_iter().enumerate().map(|(n, calls)| (format!("jvm {n}"), calls)).collect();
        calls(&"a.B.m".parse().unwrap(), &named).map_err(|error| error.to_string())
    }

    #[test]
    fn a_class_that_no_jvm_has_is_an_error_with_near_names() {
        let unloaded = || Calls::NoSuchClass { near: vec!["x.B$".into()] };
        let error = "no such class: no JVM has loaded a.B or a.B$; near names: x.B$";
        assert_eq!(report(vec![unloaded(), unloaded()]), Err(error.into()));
        assert!(report(vec![unloaded(), Calls::NoSuchMethod]).unwrap_err().starts_with("no such method"));
    }

    #[test]
    fn each_jvm_says_whether_it_counted_estimated_or_saw_nothing() {
        let timing =
            |calls| Timing { method: "a.B$.m()".into(), calls, total: Some(1.5), min: Some(2e-6), max: None };
        let text = report(vec![
            Calls::Exact(vec![timing(7), timing(0)]),
            Calls::Exact(vec![timing(0)]),
            Calls::NoSuchClass { near: Vec::new() },
            Calls::Estimate { samples: 1, of: 4 },
        ]);
        let expected = "JVM    METHOD    CALLS  TOTAL     MIN  MAX\n\
                        jvm 0  a.B$.m()      7  1.5 s  2.0 µs    -\n\
                        jvm 1: never called here\n\
                        jvm 2: the class is not loaded here\n\
                        jvm 3: estimate: 25.0% of CPU samples (1 of 4)\n\
                        Exact counts and times need Java 25, which also notices a misspelt method.\n";
        assert_eq!(text.unwrap(), expected);
    }
}
