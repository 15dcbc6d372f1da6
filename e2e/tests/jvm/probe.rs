//! What takes the probe, and Python's stacks.

use anyhow::Result;
use tidepool_e2e::wait;

use crate::assert_has;
use crate::figures::metric;
use crate::pod::{ATTACH, Java, Pod, Program};

/// What `profile` says of these orders, after which the JVM ends. Its spaces are single.
async fn timed(pod: &Pod, mut subject: Program, flags: &str, order: &str) -> Result<String> {
    let work = async {
        pod.until_timing(&subject, true).await?;
        subject.order(order).await?;
        drop(subject.child.stdin.take());
        Ok(())
    };
    let command = format!("profile --duration 10m {flags}");
    let (report, ()) = tokio::try_join!(pod.tidepool(&command), work)?;
    subject.child.wait().await?;
    Ok(Vec::from_iter(report.split_whitespace()).join(" "))
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn calls_that_throw_and_their_arguments_are_counted_whether_or_not_the_class_was_loaded() -> Result<()>
{
    let (pod, _agent) = Pod::with_probe().await?;
    for (java, first) in [(Java::V17, "open 5"), (Java::V25, "ping")] {
        let mut subject = pod.java(java, &[ATTACH]).await?;
        subject.order(first).await?;
        let report = timed(&pod, subject, "--method demo.Disk.op* --argument 2", "open 30000").await?;
        let open = "demo.Disk.open(long, Object)";
        let values = format!("20000 {open} s3a://<hidden>@bucket/a 10000 {open} missing");
        assert!(report.contains(&format!("{open} 30000 ")) && report.ends_with(&values), "{report}");
    }
    let report =
        timed(&pod, pod.java(Java::V17, &[ATTACH]).await?, "--method demo.Work.step", "call 1234").await?;
    assert!(report.contains("demo.Work$.step(long) 1234 ") && !report.contains("warning"), "{report}");
    let report = timed(
        &pod,
        pod.java(Java::V17, &[ATTACH]).await?,
        "--method demo.Disk.open --argument 2",
        "vary 50000",
    )
    .await?;
    assert_has(&report, &["ARGUMENT 4978 demo.Disk.open(long, Object) often", "may lack up to 22."]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn a_pattern_that_matches_nothing_too_much_or_the_jdk_is_answered_with_its_cure() -> Result<()> {
    let (pod, _agent) = Pod::with_probe().await?;
    let mut subject = pod.java(Java::V17, &[ATTACH]).await?;
    for (pattern, words) in [
        ("demo.Work.stpe --duration 1s", "near names: step, unused"),
        ("demo.Work.step --argument 2 --duration 1s", "and 2 parameters"),
        ("demo.Wrok.* --duration 1s", "near names: demo.Work, demo.Work$"),
        ("demo.*.step", "name one class in full"),
        ("java.lang.String.length --duration 10m", "is part of the JDK"),
        ("dev.tidepool.probe.Calls.ended --duration 10m", "which the timing itself runs on"),
    ] {
        assert_has(
            &pod.tidepool(&format!("profile --method {pattern}")).await.unwrap_err().to_string(),
            &[words],
        );
    }
    subject.order("wide").await?;
    let refusal = pod.tidepool("profile --method Wide.* --duration 10m").await.unwrap_err();
    assert_has(&refusal.to_string(), &["more than 100 methods"]);
    subject.order("call 1").await
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn a_jvm_returns_to_normal_when_the_time_is_up_or_the_command_or_the_agent_is_killed() -> Result<()> {
    let (pod, agent) = Pod::with_probe().await?;
    let mut subject = pod.java(Java::V17, &[ATTACH]).await?;
    let flags = "profile --method=demo.Disk.open --argument=2";
    subject.order("open 1").await?;
    assert_has(&pod.tidepool(&format!("{flags} --duration=1s")).await?, &["never called here"]);
    for victim in [None, Some(&agent.pid)] {
        pod.until_timing(&subject, false).await?;
        assert_eq!(subject.ask("watched").await?, "false");
        let command = format!("/mnt/tidepool {flags} --duration=10m --agent=127.0.0.1:9406");
        let command = pod.spawn(&Vec::from_iter(command.split(' '))).await?;
        pod.until_timing(&subject, true).await?;
        assert_eq!(subject.ask("watched").await?, "true");
        assert_has(
            &pod.tidepool(flags).await.unwrap_err().to_string(),
            &["another profile times its methods"],
        );
        pod.run(&["kill", "-KILL", victim.unwrap_or(&command.pid)]).await?;
        pod.until_timing(&subject, false).await?;
    }
    assert_eq!(subject.ask("watched").await?, "false");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn buffers_compiled_code_and_python_are_metrics_and_python_has_stacks_or_a_reason() -> Result<()> {
    let (pod, _agent) = Pod::with_probe().await?;
    let mut subject = pod.java(Java::V17, &[ATTACH, "-XX:ReservedCodeCacheSize=32m"]).await?;
    let spin = "kept = b'x' * (40 << 20)|def crunch():|  while True: pass|crunch()";
    for order in ["direct 7", "map 5", &format!("python {spin}")] {
        subject.order(order).await?;
    }
    for kind in ["--cpu", "--wall"] {
        let folded =
            pod.tidepool(&format!("profile {kind} --duration 3s --format folded --output -")).await?;
        assert_has(&folded, &["other;Python;<string>:<module>;<string>:crunch "]);
    }
    let has_pools = async || Ok(Some(pod.metrics().await?).filter(|text| text.contains("buffer_bytes")));
    let metrics = wait::value("the probe's figures", 60, has_pools).await?;
    for (name, label, range) in [
        ("buffer_bytes", "direct", 7 << 20..13 << 20),
        ("buffer_bytes", "mapped", 5 << 20..(5 << 20) + 1),
        ("buffers", "mapped", 1..2),
        ("code_cache_used_bytes", "", 1 << 20..16 << 20),
        ("code_cache_max_bytes", "", 32 << 20..(32 << 20) + 1),
        ("python_processes", "", 1..2),
        ("python_memory_bytes", "", 40 << 20..60 << 20),
        ("python_cpu_seconds_total", "", 1..600),
    ] {
        let value = metric(&metrics, &subject.pid, name, label)? as u64;
        assert!(range.contains(&value), "{name} {label} is {value}");
    }

    // To the agent, a process that may not be dumped is as one that the node's policy shields.
    subject.order(&format!("python import ctypes|ctypes.CDLL(None).prctl(4, 0)|{spin}")).await?;
    let is_told =
        async || Ok(pod.tidepool("profile --wall --duration 1s").await?.contains("the node does not let"));
    wait::until("the reason", 60, is_told).await
}
