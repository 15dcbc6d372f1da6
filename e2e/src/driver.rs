//! A PySpark driver in a pod of its own, which a test steers. A JVM is slow to start, so one serves many checks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Namespace, SPARK_4, example, http, paths, wait};

/// Test JVMs live for a minute on a shared core, where the optimising compiler only costs time.
pub const QUICK_JVM: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";
const PORT: u16 = 9000;

/// Settings under which an executor leaves a few seconds after its last task.
pub fn impatient() -> Value {
    json!({
        "spark.dynamicAllocation.executorIdleTimeout": "4s",
        "spark.storage.decommission.replicationReattemptInterval": "1s",
    })
}

fn script(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"driver.py": include_str!("driver.py")}})
}

fn probe() -> Value {
    json!({"tcpSocket": {"port": PORT}, "periodSeconds": 1, "failureThreshold": 60})
}

pub struct Driver {
    pub ip: String,
}

impl Driver {
    /// Starts the example of a long-lived driver as `name`, with the Secret `<cluster>-client`. It has no application yet.
    pub async fn start(namespace: &Namespace, name: &str, cluster: &str, image: &str) -> Result<Self> {
        Self::start_on(namespace, name, cluster, image, None).await
    }

    pub async fn start_on(
        namespace: &Namespace,
        name: &str,
        cluster: &str,
        image: &str,
        node: Option<&str>,
    ) -> Result<Self> {
        let mut pod = example::load("own-driver/session.yaml")?.remove(0);
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["labels"]["tidepool.dev/client"] = json!(cluster);
        pod["spec"]["nodeName"] = json!(node);
        pod["spec"]["restartPolicy"] = json!("Never");
        pod["spec"]["volumes"] = json!([
            {"name": "client", "secret": {"secretName": format!("{cluster}-client")}},
            {"name": "job", "configMap": {"name": name}},
        ]);
        let container = &mut pod["spec"]["containers"][0];
        container["image"] = json!(image);
        container["command"] = json!([
            "/opt/spark/bin/spark-submit",
            format!("--conf=spark.driver.extraJavaOptions={QUICK_JVM}"),
            format!("--conf=spark.executor.extraJavaOptions={QUICK_JVM}"),
            "/job/driver.py",
            PORT.to_string(),
        ]);
        container["readinessProbe"] = probe();
        let mounts = container["volumeMounts"].as_array_mut().context("the example mounts nothing")?;
        mounts.push(json!({"name": "job", "mountPath": "/job"}));
        namespace.apply(example::list([script(name), pod])).await?;
        Ok(Self { ip: namespace.ready_pod(name).await? })
    }

    /// Starts the same program as the Application `name`, which [`Self::exit`] lets succeed.
    pub async fn submit(namespace: &Namespace, name: &str, cluster: &str) -> Result<Self> {
        Self::submit_with(namespace, name, cluster, json!({})).await
    }

    pub async fn submit_with(namespace: &Namespace, name: &str, cluster: &str, spec: Value) -> Result<Self> {
        let spec = tidepool_testkit::merged(json!({"arguments": [PORT.to_string()]}), spec);
        namespace.submit_script(name, cluster, include_str!("driver.py"), spec).await?;
        let status = namespace.application_has(name, "phase", "Running").await?;
        let pod = status["driverPod"].as_str().context("the status names no pod")?;
        let driver = Self { ip: namespace.ready_pod(pod).await? };
        wait::until("the driver to listen", 120, async || driver.eval("True").await).await?;
        Ok(driver)
    }

    /// Ends the application, and then the program with exit code 0.
    pub async fn exit(&self) -> Result<()> {
        self.disconnect().await?;
        self.eval("background.submit(server.shutdown)\nNone").await
    }

    /// Starts the notebook example's pod, with PyPI's `pyspark-client` from the cache in place of Jupyter. It borrows the
    /// Python of Spark's image, whose Java and Spark are hidden. Only [`Self::eval`] applies to it.
    pub async fn start_client(namespace: &Namespace, cluster: &str) -> Result<Self> {
        Self::start_notebook(namespace, json!([{"secretRef": {"name": format!("{cluster}-client")}}])).await
    }

    /// The same without `SPARK_REMOTE`, and so without a token.
    pub async fn start_bare_client(namespace: &Namespace) -> Result<Self> {
        Self::start_notebook(namespace, json!([])).await
    }

    async fn start_notebook(namespace: &Namespace, env_from: Value) -> Result<Self> {
        let mut pod = example::load("notebook/notebook.yaml")?.remove(0);
        pod["spec"]["containers"][0]["envFrom"] = env_from;
        pod["spec"]["restartPolicy"] = json!("Never");
        pod["spec"]["volumes"] = json!([
            {"name": "packages", "hostPath": {"path": paths::cache().join("connect-client")}},
            {"name": "job", "configMap": {"name": "notebook"}},
            {"name": "nothing", "emptyDir": {}},
        ]);
        let container = &mut pod["spec"]["containers"][0];
        container["image"] = json!(SPARK_4);
        container["command"] = json!([
            "env",
            "SPARK_LOCAL_HOSTNAME=0.0.0.0",
            "PYTHONPATH=/packages",
            "python3",
            "/job/driver.py",
            PORT.to_string()
        ]);
        container["readinessProbe"] = probe();
        let mounts = [("packages", "/packages"), ("job", "/job"), ("nothing", "/opt")];
        container["volumeMounts"] = mounts
            .iter()
            .map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true}))
            .collect();
        namespace.apply(example::list([script("notebook"), pod])).await?;
        Ok(Self { ip: namespace.ready_pod("notebook").await? })
    }

    /// Runs Python in the driver, and returns the value of its last expression. `spark` and `sc` are the
    /// application's, and names last from call to call.
    pub async fn eval<T: DeserializeOwned>(&self, code: &str) -> Result<T> {
        let address = format!("{}:{PORT}", self.ip);
        Ok(serde_json::from_str(
            &http::request("POST", &address, "/", code, Duration::from_secs(240)).await?,
        )?)
    }

    /// Starts an application with these settings over the Secret's, and returns its id.
    pub async fn connect(&self, conf: Value) -> Result<String> {
        self.eval(&format!("connect({})", Value::from(conf.to_string()))).await
    }

    /// Ends the application. The driver can then connect again.
    pub async fn disconnect(&self) -> Result<()> {
        self.eval("spark.stop()").await
    }

    /// Starts a job whose tasks all run until they are released.
    pub async fn hold(&self, job: &str, tasks: usize) -> Result<()> {
        self.eval(&format!("hold({job:?}, {tasks})")).await
    }

    /// Waits until `tasks` tasks of a held job have started, and returns the pod of each, by task number.
    pub async fn started(&self, job: &str, tasks: usize) -> Result<Vec<String>> {
        wait::value(&format!("{tasks} tasks of {job} to start"), 240, async || {
            let pods: Vec<String> = self.eval(&format!("started({job:?})")).await?;
            Ok((pods.len() >= tasks).then_some(pods))
        })
        .await
    }

    /// Lets one task of a held job end.
    pub async fn release(&self, job: &str, task: usize) -> Result<()> {
        self.eval(&format!("release({job:?}, {task})")).await
    }

    /// Lets a held job end, and checks its answer, and that no task of the application has failed.
    pub async fn finish(&self, job: &str) -> Result<()> {
        let answer: Vec<usize> = self.eval(&format!("finish({job:?})")).await?;
        let squares = answer.iter().enumerate().all(|(task, square)| *square == task * task);
        ensure!(squares && !answer.is_empty(), "{job} answered {answer:?}");
        let failed = self.failed_tasks().await?;
        ensure!(failed == 0, "{failed} tasks or stages had failed by the end of {job}");
        Ok(())
    }

    /// Tasks that failed or were killed, and stages that ran again, by Spark's own count.
    pub async fn failed_tasks(&self) -> Result<u64> {
        self.eval("failed_tasks()").await
    }
}
