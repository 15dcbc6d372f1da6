//! What the gateway costs: time beside a client that dials the server, and memory. The image must hold a release build.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::{Chart, Driver, Namespace, example};

const MOST_RATIO: f64 = 1.05;
const MOST_MIB: f64 = 10.0;
/// Takes turns between the two sessions, in both orders, and gives the median of each.
const SCRIPT: &str = "
import statistics
sessions = [SparkSession.builder.remote(f'sc://{host}:15002').create() for host in ('shared-connect', 'shared-connect-server')]
def small(spark):
    assert spark.sql('select sum(id) from range(100)').collect()[0][0] == 4950
def large(spark):
    assert spark.range(0, 25_000_000, 1, 8).toArrow().nbytes >= 200_000_000
def medians(query, rounds):
    times = [[], []]
    for round in range(rounds):
        for side in (round % 2, 1 - round % 2):
            start = time.perf_counter()
            query(sessions[side])
            times[side].append(time.perf_counter() - start)
    return [statistics.median(side) for side in times]
";

#[tokio::main]
async fn main() -> Result<()> {
    Chart::install(json!({})).await?;
    let met = Namespace::scope("connect", async |namespace| {
        let mut cluster = example::small_cluster("notebook/cluster.yaml")?;
        let spec = &mut cluster["spec"];
        // With the JVMs' own compilers, since slow JVMs would flatter the gateway.
        (spec["master"], spec["client"], spec["connect"]["memory"]) = (json!({}), json!({}), json!("2Gi"));
        spec["workerGroups"][0]["max"] = json!(1);
        // The peer is a client that goes round the gateway, which a closed cluster does not allow.
        spec["authentication"] = json!({"enabled": false});
        namespace.apply(cluster).await?;
        let client = Driver::start_bare_client(namespace).await?;
        namespace.cluster_is("shared", "Gateway").await?;
        let mut met = rests(namespace, "before any call").await?;
        client.eval::<()>(&format!("{SCRIPT}small(sessions[0])")).await?;
        for (name, query, warm_up, rounds) in
            [("a small query", "small", 100, 300), ("200 MB", "large", 2, 14)]
        {
            client.eval::<[f64; 2]>(&format!("medians({query}, {warm_up})")).await?;
            let [through, direct]: [f64; 2] = client.eval(&format!("medians({query}, {rounds})")).await?;
            let ratio = through / direct;
            println!(
                "{name}: {through:.4} s through the gateway, {direct:.4} s directly, {ratio:.3} times (target: {MOST_RATIO})"
            );
            met &= ratio <= MOST_RATIO;
        }
        Ok(rests(namespace, "after them").await? && met)
    });
    ensure!(met.await?, "a target was missed");
    Ok(())
}

async fn rests(namespace: &Namespace, when: &str) -> Result<bool> {
    tokio::time::sleep(Duration::from_secs(15)).await;
    let status = namespace.exec("shared-gateway-0", &["cat", "/proc/1/status"]).await?;
    let mib = |field| {
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        kibibytes.unwrap_or(f64::NAN) / 1024.0
    };
    let (now, own, peak) = (mib("VmRSS:"), mib("RssAnon:"), mib("VmHWM:"));
    println!(
        "the gateway {when}: {now:.1} MiB, {own:.1} of them not a file's; at most {peak:.1} so far (target: {MOST_MIB})"
    );
    Ok(now < MOST_MIB)
}
