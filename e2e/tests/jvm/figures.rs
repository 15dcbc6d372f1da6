//! The always-on figures, beside what the JDK's tools and the kernel say.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use tidepool_e2e::wait;

use crate::assert_has;
use crate::pod::{ATTACH, Java, Pod};

/// The sum of a JVM's series whose labels contain `label`.
pub fn metric(metrics: &str, pid: &str, name: &str, label: &str) -> Result<f64> {
    let (name, pid) = (format!("tidepool_jvm_{name}{{"), format!("pid=\"{pid}\""));
    let series =
        metrics.lines().filter(|line| line.starts_with(&name) && line.contains(&pid) && line.contains(label));
    let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|a, b| a + b).with_context(|| format!("no {name}{label} in:\n{metrics}"))
}

async fn compare(pod: &Pod, java: Java, pid: &str) -> Result<()> {
    let jstat = |option| async move {
        pod.run(&[&java.tool("jstat"), "-J-XX:TieredStopAtLevel=1", option, pid]).await
    };
    let (gc, counters) = (jstat("-gc").await?, jstat("-snap").await?);
    let (names, values) = gc.split_once('\n').context("jstat printed nothing")?;
    // A dash stands for a space or a kind of collection that the collector does not have.
    let gc: HashMap<_, f64> = names
        .split_whitespace()
        .zip(values.split_whitespace().map(|value| value.parse().unwrap_or(0.0)))
        .collect();
    let columns = |names: &[&str]| names.iter().map(|name| gc[name]).sum::<f64>();
    let process =
        pod.run(&["cat", &format!("/proc/{pid}/status"), &format!("/proc/{pid}/io")]).await? + &counters;
    let field = |name: &str| -> Result<f64> {
        let value = process.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        Ok(value.with_context(|| format!("no {name}"))?.parse()?)
    };
    let stat = pod.run(&["cat", &format!("/proc/{pid}/stat")]).await?;
    let ticks: f64 = stat.split(' ').skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();

    let metrics = pod.metrics().await?;
    // The allowances are the other side's rounding: jstat prints tenths of a KiB, and milliseconds.
    for (name, label, theirs, allowance) in [
        ("memory_used_bytes", "\"heap\"", columns(&["EU", "S0U", "S1U", "OU"]) * 1024.0, 205.0),
        ("memory_committed_bytes", "\"heap\"", columns(&["EC", "S0C", "S1C", "OC"]) * 1024.0, 205.0),
        ("memory_used_bytes", "\"old\"", gc["OU"] * 1024.0, 52.0),
        ("memory_used_bytes", "\"metaspace\"", gc["MU"] * 1024.0, 52.0),
        ("heap_max_bytes", "", f64::from(96 << 20), 0.0),
        ("gc_collections_total", "", columns(&["YGC", "FGC", "CGC"]), 0.0),
        ("gc_seconds_total", "", gc["GCT"], 0.0005),
        ("threads", "", field("java.threads.live=")?, 0.0),
        ("native_threads", "", field("Threads:")?, 0.0),
        ("rss_bytes", "", field("VmRSS:")? * 1024.0, 0.0),
        ("rss_peak_bytes", "", field("VmHWM:")? * 1024.0, 0.0),
        ("disk_bytes_total", "\"read\"", field("read_bytes:")?, 0.0),
        ("cpu_seconds_total", "", ticks / 100.0, 0.001),
    ] {
        let ours = metric(&metrics, pid, name, label)?;
        ensure!((ours - theirs).abs() <= allowance, "{name} {label} is {ours}, and should be {theirs}");
    }
    ensure!(gc["OU"] > 20_000.0 && gc["FGC"] >= 1.0, "the subject did not fill its heap: {gc:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn heap_gc_and_threads_agree_with_jstat_and_proc() -> Result<()> {
    let (pod, _agent) = Pod::start().await?;
    for java in [Java::V17, Java::V25] {
        for collector in ["-XX:+UseG1GC", "-XX:+UseParallelGC", "-XX:+UseSerialGC"] {
            let mut subject = pod.java(java, &[collector]).await?;
            subject.order("allocate 24").await?;
            subject.order("wait extra").await?;
            // The readings are taken one after another, so wait for a moment at which the JVM holds still.
            let what = format!("the figures of {java:?} {collector} to agree");
            wait::until(&what, 90, async || compare(&pod, java, &subject.pid).await.map(|()| true)).await?;
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn the_pods_address_serves_metrics_alone_and_secrets_are_hidden_everywhere() -> Result<()> {
    let (pod, _agent) = Pod::start().await?;
    let _subject = pod.java(Java::V17, &["-Dspark.authenticate.secret=hunter2"]).await?;
    let top = pod.tidepool("top --output json").await?;
    assert_has(&top, &["-Dspark.authenticate.secret=<hidden>", "demo.Subject"]);
    assert!(!top.contains("hunter2") && !pod.metrics().await?.contains("hunter2"));
    for path in ["v1/jvms", "v1/logs?application=app-1&cursor=&follow=false"] {
        pod.get(&format!("127.0.0.1:9406/{path}")).await?;
        assert_has(&pod.get(&format!("127.0.0.1:9405/{path}")).await.unwrap_err().to_string(), &["404"]);
    }
    // The port is 0x24BE, and only loopback has it.
    let sockets = pod.run(&["cat", "/proc/net/tcp"]).await?;
    assert!(
        sockets.contains(" 0100007F:24BE 00000000:0000") && !sockets.contains("00000000:24BE"),
        "{sockets}"
    );
    let escape = pod.get("127.0.0.1:9406/v1/logs?application=..%2F..%2Fetc&cursor=&follow=false").await;
    assert_has(&escape.unwrap_err().to_string(), &["400"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn buffer_pools_show_what_was_allocated_and_mapped() -> Result<()> {
    for java in [Java::V17, Java::V25] {
        let (pod, _agent) = Pod::start().await?;
        let mut subject = pod.java(java, &[ATTACH, "-XX:MaxDirectMemorySize=40m"]).await?;
        subject.order("direct 7").await?;
        subject.order("map 5").await?;
        let report = pod.tidepool("profile --buffers").await?;
        let row: Vec<_> = report.lines().nth(1).context("no row")?.split_whitespace().collect();
        assert!(row.ends_with(&["7Mi", "40Mi", "1", "5Mi"]), "{report}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and two JDKs"]
async fn following_logs_picks_up_new_lines_and_new_executors() -> Result<()> {
    let (pod, _agent) = Pod::start().await?;
    let write = async |executor: &str, line: &str| {
        let script = r#"umask 022; mkdir -p "$0" && echo "$1" >>"$0/stdout""#;
        let directory = pod.work().join("app-1").join(executor);
        tidepool_e2e::command::run("sh", &["-c", script, &directory.to_string_lossy(), line]).await
    };
    write("0", "old\nrecent").await?;
    let mut logs = pod
        .spawn(&["/mnt/tidepool", "logs", "--app=app-1", "--follow", "--tail=1", "--agent=127.0.0.1:9406"])
        .await?;
    assert_eq!(logs.line().await?, "[0 stdout] recent");
    write("0", "new").await?;
    assert_eq!(logs.line().await?, "[0 stdout] new");
    write("1", "first\nsecond").await?;
    assert_eq!([logs.line().await?, logs.line().await?], ["[1 stdout] first", "[1 stdout] second"]);
    assert_has(
        &pod.tidepool("logs --app app-2").await.unwrap_err().to_string(),
        &["no worker has output of app-2"],
    );
    Ok(())
}
