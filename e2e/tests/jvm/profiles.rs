//! Flame graphs, method timing without the probe, and thread dumps of programs whose behaviour is known.

use anyhow::{Context, Result};

use crate::assert_has;
use crate::pod::{ATTACH, Java, Pod};

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn a_method_of_a_dollar_class_is_counted_exactly_on_25_when_named_without_it() -> Result<()> {
    let (pod, _agent) = Pod::start().await?;
    let mut subject = pod.java(Java::V25, &[ATTACH]).await?;
    // Calls from before a profile, and those of an earlier profile, are not counted.
    subject.order("call 77").await?;
    for calls in [1234, 567] {
        let work = async {
            pod.until_recording(&subject).await?;
            subject.order(&format!("call {calls}")).await
        };
        let (report, ()) =
            tokio::try_join!(pod.tidepool("profile --method demo.Work.step --duration 12s"), work)?;
        let rows: Vec<Vec<_>> =
            report.lines().skip(2).map(|row| row.split_whitespace().skip(5).collect()).collect();
        let [row] = &rows[..] else { panic!("only the class with the $ was called:\n{report}") };
        assert_eq!(row[..2], ["demo.Work$.step(long)", &calls.to_string()]);
        assert_eq!(row.len(), 8, "a total, a minimum and a maximum, each with its unit:\n{report}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn no_such_class_no_such_method_and_never_called_are_told_apart() -> Result<()> {
    let (pod, _agent) = Pod::start().await?;
    let _subject = pod.java(Java::V25, &[ATTACH]).await?;
    let ask = async |method| pod.tidepool(&format!("profile --method {method} --duration 1s")).await;
    assert_has(&ask("demo.Work.unused").await?, &["never called here"]);
    assert_has(&ask("demo.Work.stpe").await.unwrap_err().to_string(), &["no such method"]);
    assert_has(
        &ask("demo.Wrok.step").await.unwrap_err().to_string(),
        &["no such class", "near names: demo.Work, demo.Work$"],
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn java_17_gives_a_share_of_samples_and_calls_it_an_estimate() -> Result<()> {
    let (pod, _agent) = Pod::start().await?;
    let mut subject = pod.java(Java::V17, &[ATTACH]).await?;
    subject.order("spin hot").await?;
    let report = pod.tidepool("profile --method demo.Work.step --duration 3s").await?;
    let share =
        report.split_once("estimate: ").and_then(|(_, rest)| rest.split_once('%')).context("no estimate")?.0;
    assert!(share.parse::<f64>()? > 80.0, "{report}");
    assert_has(
        &pod.tidepool("profile --method demo.Work.unused --duration 1s").await?,
        &["the class is loaded, but"],
    );
    let unknown = pod.tidepool("profile --method other.Work.step --duration 1s").await;
    assert_has(&unknown.unwrap_err().to_string(), &["no such class", "demo.Work$"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn cpu_shows_what_runs_and_wall_time_also_what_waits() -> Result<()> {
    let (pod, _agent) = Pod::start().await?;
    let mut subjects = [pod.java(Java::V17, &[ATTACH]).await?, pod.java(Java::V25, &[ATTACH]).await?];
    subjects[0].order("spin <old>-1").await?;
    subjects[1].order("spin new-1").await?;
    subjects[1].order("wait blocked-1").await?;

    let cpu = pod.tidepool("profile --duration 3s --format folded --output -").await?;
    assert_has(&cpu, &["from 2 JVMs", "other;<old>-*;", "other;new-*;", ";demo.Work.step;demo.Work$.step "]);
    assert!(!cpu.contains("waitForEver"), "{cpu}");
    let wall = pod.tidepool("profile --wall --duration 1s --format folded --output -").await?;
    assert_has(&wall, &["other;<old>-*;", "other;blocked-*;", ";demo.Subject.waitForEver;"]);
    assert!(!wall.contains("Finalizer") && !wall.contains("JFR"), "{wall}");

    assert_has(&pod.tidepool("profile --duration 2s --pool old").await?, &["Wrote pod-cpu.svg"]);
    let svg = pod.run(&["cat", "pod-cpu.svg"]).await?;
    assert!(svg.contains("&lt;old&gt;-*") && !svg.contains("<old>") && !svg.contains("new-*"));
    assert_eq!(pod.run(&["find", "/tmp", "-name", "tidepool-*"]).await?, "", "recordings are removed");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn a_jvm_at_its_thread_limit_survives_a_dump_that_names_the_leaking_pool() -> Result<()> {
    for (java, options, pool) in [
        (Java::V17, &[ATTACH][..], "\"http-client-of-each-task-*\""),
        (Java::V25, &[ATTACH], "\"http-client-of-each-task-*\""),
        // Here `jcmd` would send the signal that kills it. The kernel still knows the names' beginnings.
        (Java::V17, &[], "\"http-client-of-\""),
    ] {
        let (pod, _agent) = Pod::start().await?;
        let mut subject =
            pod.java(java, &[options, &["-XX:-UseDynamicNumberOfCompilerThreads"]].concat()).await?;
        pod.run(&["prlimit", "--nproc=200", "--pid", &subject.pid]).await?;
        subject.order("leak http-client-of-each-task").await?;

        let report = pod.tidepool("profile --threads --output dump.txt").await?;
        assert_has(
            &report,
            &[
                "of 200 in use under ulimit -u",
                "more memory will not help",
                &format!("The pool {pool} holds"),
            ],
        );
        if options.contains(&ATTACH) {
            assert_has(
                &pod.run(&["cat", "dump.txt"]).await?,
                &["\"http-client-of-each-task-100\"", "\tat demo.Subject.waitForEver"],
            );
        }
        assert_has(
            &pod.tidepool("profile --duration 1s").await.unwrap_err().to_string(),
            &["too few threads left"],
        );
        assert_has(&pod.tidepool("top").await?, &["of 200 threads are in use"]);
        assert_has(&pod.metrics().await?, &["limit=\"ulimit\"} 200\n"]);
        subject.order("ping").await?;
    }
    Ok(())
}
