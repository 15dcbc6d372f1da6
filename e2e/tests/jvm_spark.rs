//! The agent in the operator's pods, watching real Spark jobs that were given no profiling option.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::command::run;
use tidepool_e2e::namespace::pod_ip;
use tidepool_e2e::{Chart, Namespace, SPARK_4, example, http, paths, wait};

const CLUSTER: &str = "quickstart";

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn jobs_with_no_profiling_option_have_metrics_flame_graphs_and_logs() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("jvm", async |namespace| {
        start_cluster(namespace).await?;
        cluster_mode_job(namespace).await?;
        workers_start_from_their_masters_archive(namespace).await?;
        workers_end_with_their_jvm_and_not_with_their_agent(namespace).await?;
        client_mode_example(namespace).await
    })
    .await
}

/// Two workers, each with room for one executor and the driver, and the job's jar.
async fn start_cluster(namespace: &Namespace) -> Result<()> {
    let build = tempfile::tempdir()?;
    let script = r#"cd "$0" && javac --release 17 -d . "$1" && jar cf job.jar demo"#;
    let source = paths::repo("e2e/tests/jvm/java/Job.java");
    run("sh", &["-c", script, &build.path().to_string_lossy(), &source.to_string_lossy()]).await?;
    let jar = format!("--from-file={}/job.jar", build.path().display());
    namespace.kubectl(&["create", "configmap", "job", &jar]).await?;

    let mut cluster = example::small_cluster("cluster.yaml")?;
    let group = &mut cluster["spec"]["workerGroups"][0];
    for (field, value) in [("max", json!(2)), ("cores", json!(2)), ("memory", json!("1100Mi"))] {
        group[field] = value;
    }
    let pod = &mut group["podTemplate"]["spec"];
    pod["volumes"] = json!([{"name": "job", "configMap": {"name": "job"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "job", "mountPath": "/job"}]);
    let client = &mut cluster["spec"]["client"]["sparkConf"];
    client["spark.executor.cores"] = json!("1");
    client["spark.executor.memory"] = json!("576m");
    client["spark.driver.memory"] = json!("512m");
    cluster["spec"]["speedUps"].take();
    // Too little for the archive for a job, which takes minutes.
    let containers = json!([{"name": "spark", "resources": {"limits": {"memory": "1Gi"}}}]);
    cluster["spec"]["master"]["podTemplate"]["spec"]["containers"] = containers;
    namespace.apply(cluster).await?;
    namespace.class_data(CLUSTER, "worker").await?;
    namespace.reset(CLUSTER, 2).await
}

async fn cluster_mode_job(namespace: &Namespace) -> Result<()> {
    let submit = "/opt/spark/bin/spark-submit --deploy-mode cluster --class demo.Job /job/job.jar";
    let container = json!({
        "name": "submit", "image": SPARK_4, "command": submit.split(' ').collect::<Vec<_>>(),
        "env": [{"name": "SPARK_CONF_DIR", "value": "/conf"}], "volumeMounts": [{"name": "conf", "mountPath": "/conf"}],
    });
    let volume = json!({"name": "conf", "secret": {"secretName": format!("{CLUSTER}-client")}});
    let spec = json!({"restartPolicy": "Never", "containers": [container], "volumes": [volume]});
    namespace
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "submit"}, "spec": spec}))
        .await?;
    let app = application(namespace, "demo.Job").await?;

    wait::until("both executors to log from the hot method", 240, async || {
        let logs = namespace.tidepool(&format!("logs --app {app}")).await?;
        let from = |suffix| logs.lines().filter(|line| line.ends_with(suffix)).collect::<BTreeSet<_>>().len();
        Ok(from(" stdout] the hot method has started") == 2 && from("-XX:Tier4BackEdgeThreshold=400000") == 2)
    })
    .await?;
    println!("{}", namespace.tidepool(&format!("logs --app {app} --tail 2")).await?);

    let mut metrics = String::new();
    for pod in namespace.pods(&format!("tidepool.dev/cluster={CLUSTER}")).await? {
        metrics += &http::get(&format!("{}:9405", pod_ip(&pod).context("no IP")?), "/metrics").await?;
    }
    for (role, application, jvms) in
        [("master", "", 1), ("worker", "", 2), ("driver", &app, 1), ("executor", &app, 2)]
    {
        for name in ["rss_bytes", "heap_max_bytes", "threads", "thread_limit", "classes_loaded"] {
            let series = format!(r#"tidepool_jvm_{name}{{role="{role}",application="{application}""#);
            let found =
                metrics.lines().filter(|line| line.starts_with(&series) && !line.ends_with(" 0")).count();
            ensure!(found == jvms, "{found} of {series}:\n{metrics}");
        }
    }
    let top = namespace.tidepool(&format!("top {CLUSTER}")).await?;
    println!("{top}");
    ensure!(top.lines().count() == 7 && top.matches(&app).count() == 3);

    let folded =
        namespace.tidepool(&format!("profile --app {app} --duration 5s --format folded --output -")).await?;
    let count = |line: &str| line.rsplit(' ').next()?.parse::<u64>().ok();
    let all: u64 = folded.lines().filter_map(count).sum();
    let hot: u64 = folded.lines().filter(|line| line.contains(";demo.Job.hot ")).filter_map(count).sum();
    namespace.note(&format!("the hot method has {hot} of {all} samples"));
    ensure!(all > 50 && hot * 10 > all * 8, "{folded}");

    let graph = paths::target().join("jvm-wall.svg");
    let wall = format!("profile --app {app} --wall --duration 2s --output {}", graph.display());
    let summary = namespace.tidepool(&wall).await?;
    println!("{summary}");
    ensure!(summary.contains("from 3 JVMs") && std::fs::read_to_string(graph)?.contains("demo.Job.hot"));
    Ok(())
}

async fn workers_start_from_their_masters_archive(namespace: &Namespace) -> Result<()> {
    for pod in namespace.workers(CLUSTER).await? {
        let look = "cd /proc/$(pgrep --full '^[^ ]*java .*deploy.worker.Worker ') && cat cmdline maps";
        let seen = namespace.exec(&pod.name_any(), &["sh", "-c", look]).await?;
        ensure!(
            seen.contains(" /var/lib/spark/classes/worker\n") && !seen.contains("BytecodeVerification"),
            "{seen}"
        );
    }
    let log = namespace.kubectl(&["logs", &format!("{CLUSTER}-master-0"), "--container=spark"]).await?;
    ensure!(log.contains("archive for a job: making it takes a memory limit of 1280Mi"), "{log}");
    Ok(())
}

async fn workers_end_with_their_jvm_and_not_with_their_agent(namespace: &Namespace) -> Result<()> {
    let workers = namespace.workers(CLUSTER).await?;
    let [first, second] = [0, 1].map(|index| workers[index].name_any());
    // `kubectl exec` may be cut off by what it does.
    let kill = async |pod: &str, pattern: &str| {
        let script = format!("kill -KILL $(pgrep --full '{pattern}')");
        namespace.exec(pod, &["sh", "-c", &script]).await.ok();
    };
    // The agent's container ends with the launcher that would start the agent again.
    kill(&first, "/usr/local/bin/[t]idepool-agent --listen").await;
    wait::until("top to miss that agent and show the rest", 60, async || {
        let top = namespace.tidepool("top").await?;
        Ok(!top.contains(&first) && top.contains(&second))
    })
    .await?;
    let names = async || {
        anyhow::Ok(Vec::from_iter(namespace.workers(CLUSTER).await?.iter().map(ResourceExt::name_any)))
    };
    wait::throughout("the worker without an agent stays", 3, async || {
        Ok(names().await?.contains(&first) && namespace.registered_workers(CLUSTER).await?.len() == 2)
    })
    .await?;

    let doomed = workers[1].uid();
    kill(&second, "^[^ ]*java .*deploy.worker.Worker ").await;
    wait::until("the dead worker's pod to go", 90, async || {
        Ok(namespace.workers(CLUSTER).await?.iter().all(|pod| pod.uid() != doomed))
    })
    .await?;
    // Ends what is left of the job, which would run for hours.
    namespace.kubectl(&["delete", "pod", &first, "--ignore-not-found", "--grace-period=1"]).await.map(drop)
}

async fn client_mode_example(namespace: &Namespace) -> Result<()> {
    namespace.apply(example::list(example::load("profiling/driver.yaml")?)).await?;
    let app = application(namespace, "org.apache.spark.deploy.SparkSubmit").await?;
    let report = namespace.tidepool(&format!("profile --app {app} --threads --output -")).await?;
    ensure!(report.contains("==== driver") && report.contains("\"dag-scheduler-event-loop\""), "{report}");
    Ok(())
}

/// Waits until `top` shows a driver with this main class and an application that the master knows.
async fn application(namespace: &Namespace, class: &str) -> Result<String> {
    let app = wait::value(&format!("the application of {class}"), 240, async || {
        let jvms: Vec<Value> = serde_json::from_str(&namespace.tidepool("top --output json").await?)?;
        let driver = jvms.iter().find(|jvm| jvm["role"] == "driver" && jvm["mainClass"] == class);
        Ok(driver.and_then(|driver| driver["application"].as_str()).map(str::to_owned))
    })
    .await?;
    ensure!(namespace.master_state(CLUSTER).await?["activeapps"].to_string().contains(&app));
    namespace.note(&format!("{class} runs {app}"));
    Ok(app)
}
