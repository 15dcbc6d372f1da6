//! A marker password, given in each way that there is, reaches the job and nothing that a viewer can read.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidepool_e2e::command::{cluster_tool, run};
use tidepool_e2e::driver::QUICK_JVM;
use tidepool_e2e::sandbox::NODE_IP;
use tidepool_e2e::{Namespace, example, paths, wait};

use super::page;
use crate::CLUSTER;

const MARKER: &str = "ZQZQ";
const PASSWORD: &str = "ZQZQ$$$(POD_IP)";
const JOB: &str = include_str!("passwords.py");

/// The application's ID, if the job says that so many passwords have reached it.
fn arrived(output: &str, count: usize) -> Result<String> {
    let id = output.lines().find_map(|line| line.strip_prefix(&format!("ARRIVED {count} ")));
    id.map(String::from).with_context(|| format!("not all {count} have arrived:\n{output}"))
}

/// Runs a job to its end, and returns its application's ID.
pub async fn submit_with_passwords(namespace: &Namespace) -> Result<String> {
    let listener = tokio::net::TcpListener::bind((NODE_IP, 0)).await?;
    let module = format!("http://etl:{PASSWORD}@{}/module.py?sig={PASSWORD}", listener.local_addr()?);
    let echo = async |uri: hyper::Uri| format!("QUERY = {:?}", uri.query().unwrap_or_default());
    let server = tokio::spawn(axum::serve(listener, axum::Router::new().fallback(echo)).into_future());

    let folder = tempfile::tempdir()?;
    let settings = format!("spark.db.url postgresql://etl:{PASSWORD}@db/etl");
    for (name, text) in [("job.py", JOB), ("key.json", PASSWORD), ("job.conf", &settings)] {
        std::fs::write(folder.path().join(name), text)?;
    }
    let options = format!("{QUICK_JVM} -Ddb.pwd={PASSWORD}");
    let mut submit = cluster_tool(paths::tidepool())?;
    submit.current_dir(&folder).args(["submit", "--verbose", "--cluster", CLUSTER, "-n", &namespace.name]);
    submit.args(["--properties-file", "job.conf", "--files", "key.json", "--py-files", &module]);
    submit.args([
        "--driver-java-options",
        &options,
        "--conf",
        &format!("spark.executor.extraJavaOptions={options}"),
    ]);
    for setting in ["hadoop.fs.s3a.secret.key", "executorEnv.DB_PASSWORD", "kubernetes.driverEnv.API_TOKEN"] {
        submit.arg(format!("--conf=spark.{setting}={PASSWORD}"));
    }
    submit.args([
        "job.py",
        "--password",
        PASSWORD,
        &format!("--url=jdbc:mysql://db/etl?user=etl&password={PASSWORD}"),
    ]);
    let ended = submit.output().await?;
    server.abort();
    let said = String::from_utf8([ended.stdout, ended.stderr].concat())?;
    ensure!(
        said.contains("kind: Application") && said.contains("No suitable driver") && !said.contains(MARKER),
        "{said}"
    );
    arrived(&said, 10)
}

/// Starts a hand-written Application that stays, and returns its application's ID.
pub async fn start_written_application(namespace: &Namespace) -> Result<String> {
    let entries = json!({"job.py": JOB, "key.json": PASSWORD, "db": PASSWORD});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "written"}, "stringData": entries});
    let settings = json!({
        "spark.files": "key.json",
        "spark.hadoop.fs.s3a.secret.key": "${secret:db}",
        "spark.executorEnv.DB_PASSWORD": "${secret:db}",
        "spark.careless.password": "in-the-open",
    });
    let spec = json!({
        "cluster": CLUSTER, "main": "job.py", "files": {"secret": "written"}, "sparkConf": settings,
        "arguments": ["--password", "${secret:db}", "wait"],
    });
    namespace.apply(example::list([secret, example::application("written", spec)])).await?;
    let status = namespace.application_has("written", "phase", "Running").await?;
    let warning = tidepool_testkit::condition(&status, "SecretExposed")["message"].to_string();
    ensure!(
        warning.contains("can read spark.careless.password in") && !warning.contains("in-the-open"),
        "{status}"
    );
    let pod = status["driverPod"].as_str().context("no pod")?;
    wait::value("the passwords to arrive", 180, async || {
        arrived(&namespace.kubectl(&["logs", pod]).await?, 4).map(Some)
    })
    .await
}

pub async fn show_nowhere(namespace: &Namespace, applications: &[&str]) -> Result<()> {
    let mut places = what_a_viewer_reads(namespace).await?;
    places.push((
        "the archive".into(),
        run("grep", &["-rah", "", &namespace.folder_of_claim("shared-archive").await?.to_string_lossy()])
            .await?,
    ));
    let mut paths = vec!["/".to_owned(), "/proxy/master/".into()];
    for id in applications {
        let pages = ["jobs/", "jobs/job/?id=0", "stages/", "executors/", "SQL/"];
        paths.extend(pages.map(|page| format!("/proxy/{id}/{page}")));
        paths.push(format!("/proxy/archive/?run={id}"));
        paths.push(format!("/proxy/archive/logPage/?appId={id}&executorId=0&logType=stderr"));
    }
    for path in paths {
        let what = format!("{path} to be served");
        let text = wait::value(&what, 120, async || page(namespace, &path).await.map(Some));
        places.push((path.clone(), text.await?));
    }
    places.push(("tidepool status".into(), namespace.tidepool("status").await?));

    let secrets: Vec<_> =
        namespace.secret("shared-keys").await?.into_values().chain([MARKER.into()]).collect();
    let mut leaks = Vec::new();
    for (place, text) in &places {
        let lines = text.lines().filter(|line| secrets.iter().any(|secret| line.contains(secret)));
        leaks.extend(lines.map(|line| format!("{place}: {}", tidepool_common::text::printable(line, 600))));
    }
    ensure!(leaks.is_empty(), "{}", leaks.join("\n"));
    for searched in ["SparkListenerEnvironmentUpdate", "Launch command", "module.py"] {
        ensure!(
            places.iter().any(|(_, text)| text.contains(searched)),
            "nothing with {searched:?} was searched"
        );
    }
    namespace.note(&format!("no secret is in any of {} places", places.len()));
    Ok(())
}

/// Every object that Kubernetes' `view` role may list, and every log.
async fn what_a_viewer_reads(namespace: &Namespace) -> Result<Vec<(String, String)>> {
    namespace.kubectl(&["create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer"]).await?;
    let as_viewer = async |words: &[&str]| namespace.kubectl(&[&["--as=viewer"], words].concat()).await;
    let rights = as_viewer(&["auth", "can-i", "--list", "--no-headers"]).await?;
    let listable =
        rights.lines().filter(|line| line.contains("list")).filter_map(|line| line.split(' ').next());
    let served = namespace.kubectl(&["api-resources", "--namespaced", "--verbs=list", "-o=name"]).await?;
    let kinds: Vec<_> = listable.filter(|kind| served.lines().any(|line| line == *kind)).collect();
    ensure!(kinds.contains(&"applications.tidepool.dev") && kinds.contains(&"configmaps"), "{kinds:?}");
    let objects = as_viewer(&["get", &kinds.join(","), "-o=yaml"]).await?;
    ensure!(!objects.contains("key.json: "), "a job's file is in an object");
    let logs = ["logs", "--all-containers", "--prefix", "--tail=-1", "--selector=tidepool.dev/cluster"];
    Ok(vec![("an object".into(), objects), ("a log".into(), as_viewer(&logs).await?)])
}
