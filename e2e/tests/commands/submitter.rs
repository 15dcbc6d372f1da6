//! The files that the command lines name, and the facts that a job's driver leaves behind.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tidepool_api::quantity::Quantity;
use tidepool_e2e::command::run;
use tidepool_e2e::driver::QUICK_JVM;
use tidepool_e2e::{Namespace, SPARK_4, paths};

use crate::cases::Facts;

/// It has Spark's own `spark-submit`, and serves the files over HTTP.
pub const POD: &str = "submitter";
/// Where that pod has them.
pub const IN_POD: &str = "/submitter";
/// The only fact of a job that was refused, or did not get to its end.
pub const FAILED: &str = "it fails";
const LAKE: &str = "--conf spark.hadoop.fs.viewfs.mounttable.lake.link./app=file:///opt/app";
const BUILD_PEX: &str = r#"mkdir "$1/pex" && echo >"$1/pex/rates.py" &&
    "$0/bin/pex" --sources-directory "$1/pex" --inherit-path --python-shebang /usr/bin/python3 --output-file "$1/env.pex""#;

pub struct Submitter {
    /// Where the files are on the node.
    pub here: String,
    pub web: String,
}

impl Submitter {
    pub async fn start(namespace: &Namespace) -> Result<Self> {
        namespace.provide_volume().await?;
        let here = namespace.volume()?.to_string_lossy().into_owned();
        for file in ["files.sh", "show.py", "Show.java"] {
            std::fs::copy(paths::repo("e2e/tests/commands").join(file), format!("{here}/{file}"))?;
        }
        run("sh", &["-c", BUILD_PEX, &paths::cache().join("pex").to_string_lossy(), &here]).await?;
        namespace.kubectl(&["create", "secret", "generic", "db", "--from-literal=login=etl"]).await?;
        namespace.kubectl(&["create", "configmap", "settings", "--from-literal=a.txt=a"]).await?;
        namespace.kubectl(&["create", "serviceaccount", "job"]).await?;
        let container = json!({
            "name": "spark",
            "image": SPARK_4,
            "command": ["sh", "-c", "./files.sh && exec python3 -m http.server"],
            "workingDir": IN_POD,
            "env": [{"name": "JAVA_TOOL_OPTIONS", "value": QUICK_JVM}],
            "volumeMounts": [{"name": "app", "mountPath": IN_POD}, {"name": "app", "mountPath": "/opt/app"}],
            "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
        });
        let spec = json!({"restartPolicy": "Never", "containers": [container], "volumes": [{"name": "app", "hostPath": {"path": here}}]});
        namespace
            .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": POD}, "spec": spec}))
            .await?;
        Ok(Self { here, web: format!("http://{}:8000", namespace.ready_pod(POD).await?) })
    }

    /// Runs `command` in the folder `here`, with the variables that `cases.yaml` may use.
    pub fn script(&self, here: &str, command: &str) -> String {
        let Self { here: on_node, web } = self;
        format!(
            "HERE='{here}' NODE='{on_node}' WEB={web} LAKE='{LAKE}' IMAGE={SPARK_4}; cd \"$HERE\" && {command}"
        )
    }

    /// Every driver's. The second keeps Ivy from asking a public repository first.
    pub fn variables(&self) -> [(&'static str, String); 2] {
        [
            ("JAVA_TOOL_OPTIONS", QUICK_JVM.into()),
            ("DEFAULT_ARTIFACT_REPOSITORY", format!("{}/none/", self.web)),
        ]
    }
}

/// Waits for the end of a driver.
pub async fn facts(namespace: &Namespace, driver: &str) -> Result<Facts> {
    namespace.finished_pod(driver, 150).await.ok();
    let pod: Pod = namespace.api().get(driver).await?;
    let pod = json!(pod);
    let name = pod["spec"]["containers"][0]["name"].as_str().context("no container")?;
    let log = namespace.kubectl(&["logs", driver, "--container", name]).await?;
    let mut facts: Facts = log.lines().filter_map(|line| Some(line.strip_prefix("SEEN ")?.into())).collect();
    if !facts.remove("the end") {
        let last = log.lines().filter(|line| !line.starts_with("\tat ")).rev().take(12).collect::<Vec<_>>();
        last.iter().rev().for_each(|line| eprintln!("    {line}"));
        return Ok([FAILED.into()].into());
    }
    facts.extend(of_pod(&pod)?);
    Ok(facts)
}

fn of_pod(pod: &Value) -> Result<Vec<String>> {
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    let memory: Quantity =
        container["resources"]["requests"]["memory"].as_str().context("no memory")?.parse()?;
    let mut facts = vec![format!("pod requests {} MiB", memory.units() >> 20)];
    for (kind, map) in
        [("label", &pod["metadata"]["labels"]), ("annotation", &pod["metadata"]["annotations"])]
    {
        let jobs = map.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with("job-"));
        facts.extend(jobs.map(|(key, value)| format!("pod {kind} {key} {value}")));
    }
    for (field, value, usual) in [
        ("account", &spec["serviceAccountName"], json!("default")),
        ("image", &container["image"], json!(SPARK_4)),
        ("node selector", &spec["nodeSelector"], Value::Null),
        ("limit of cores", &container["resources"]["limits"]["cpu"], Value::Null),
    ] {
        if *value != usual {
            facts.push(format!("pod {field} {}", value.to_string().replace(SPARK_4, "IMAGE")));
        }
    }
    Ok(facts)
}
