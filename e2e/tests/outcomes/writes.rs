//! A write succeeds where the driver and the workers share the path, and is refused everywhere else.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::{Driver, Namespace};

use super::{CLUSTER, fails_with, submit};

pub const ADVICE: &str = "Write to an object store (s3a://...), or to a volume that the driver and all workers mount \
                          at the same path. For tables, set the Cluster's spec.warehouse to such a place.";

/// The arguments of `writes.py`, each with its right outcome.
const WRITES: &[(&str, &str)] = &[
    ("overwrite:relative", "refused"),
    ("append:file:///tmp/out", "refused"),
    ("dynamic:/each/dynamic", "refused"),
    ("rdd:/each/rdd", "refused"),
    ("sink:/each/sink", "refused"),
    ("state:/each/state", "refused"),
    ("overwrite:/driver-only/out", "refused"),
    ("overwrite:/workers-only/out", "refused"),
    ("sink:/workers-only/sink", "refused"),
    ("overwrite:/shared/out", "1000"),
    ("append:/shared/appended", "1000"),
    ("dynamic:/shared/dynamic", "1000"),
    ("rdd:/shared/rdd", "1000"),
    ("sink:/shared/sink", "1000"),
    ("state:/shared/state", "1000"),
    ("state:", "1000"),
    ("scratch:/tmp/staging", "1"),
    ("driver:/tmp/notes", "1000"),
];

/// A template with `/shared`, an emptyDir at `/each`, and another at the path `own`.
fn template(namespace: &Namespace, own: &str) -> Result<Value> {
    let shared = namespace.volume()?;
    fs::create_dir_all(&shared)?;
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777))?;
    let volumes = json!([
        {"name": "shared", "hostPath": {"path": shared}},
        {"name": "each", "emptyDir": {}},
        {"name": "own", "emptyDir": {}},
    ]);
    let mounts = json!([
        {"name": "shared", "mountPath": "/shared"},
        {"name": "each", "mountPath": "/each"},
        {"name": "own", "mountPath": own},
    ]);
    let spark = json!({"name": "spark", "volumeMounts": mounts, "resources": {"requests": {"cpu": "100m"}}});
    Ok(json!({"podTemplate": {"spec": {"volumes": volumes, "containers": [spark]}}}))
}

pub fn worker_volumes(namespace: &Namespace) -> Result<Value> {
    template(namespace, "/workers-only")
}

/// `last` is a write to `/tmp/last`, which the job does not catch.
pub async fn only_shared_writes_succeed(namespace: &Namespace, last: &str) -> Result<()> {
    let arguments: Vec<_> = WRITES.iter().map(|(argument, _)| *argument).chain([last]).collect();
    let driver = template(namespace, "/driver-only")?;
    let spec = json!({"main": "writes.py", "jars": ["job.jar"], "arguments": arguments, "driver": driver});
    submit(namespace, "writes", spec).await?;
    let log = fails_with(namespace, "writes", &["Cannot write to /tmp/last", ADVICE]).await?;
    let outcomes: Vec<_> = log.lines().filter_map(|line| line.strip_prefix("WRITE ")).collect();
    let expected: Vec<_> = WRITES.iter().map(|(argument, outcome)| format!("{argument} {outcome}")).collect();
    ensure!(outcomes == expected, "{outcomes:#?}");
    Ok(())
}

/// Runs `write`, a Python statement, and checks that it raises our exception.
async fn is_refused(driver: &Driver, write: &str) -> Result<()> {
    let code = format!("said = ''\ntry: {write}\nexcept Exception as error: said = str(error)\nsaid");
    let said: String = driver.eval(&code).await?;
    ensure!(said.contains(ADVICE), "{write} gave {said:?}");
    Ok(())
}

pub async fn connect_is_guarded(namespace: &Namespace) -> Result<()> {
    let client = Driver::start_client(namespace, CLUSTER).await?;
    client.eval::<()>("spark = SparkSession.builder.getOrCreate()").await?;
    is_refused(&client, "spark.range(1000).write.saveAsTable('orders')").await?;
    namespace.note("a Connect session's table was refused");
    Ok(())
}

pub async fn own_driver_is_guarded(namespace: &Namespace, image: &str) -> Result<()> {
    let driver = Driver::start(namespace, "own", CLUSTER, image).await?;
    driver.connect(json!({})).await?;
    is_refused(&driver, "sc.range(9).saveAsTextFile('/tmp/own')").await?;
    namespace.note("a write by a driver of the user's own was refused");
    Ok(())
}
