//! Spark's own Kubernetes mode as its operators run it, without their own time: the driver's pod is made directly.

use anyhow::Result;
use serde_json::json;

use crate::timed::{self, Marks};
use crate::{Namespace, SPARK_4, example};

/// With the sizes and the CPU requests of the quickstart's pods, and as many executors.
pub async fn time_job(namespace: &Namespace, work: &str) -> Result<Marks> {
    time_job_with(namespace, work, &[], None).await
}

/// With further settings, and with a claim that the driver and the executors have at this path.
pub async fn time_job_with(
    namespace: &Namespace,
    work: &str,
    more: &[(&str, &str)],
    claim: Option<(&str, &str)>,
) -> Result<Marks> {
    let name = format!("native-{:04x}", fastrand::u16(..));
    let settings = [
        ("driver.host", "$(SPARK_DRIVER_BIND_ADDRESS)"),
        ("executor.instances", "1"),
        ("kubernetes.namespace", &namespace.name),
        ("kubernetes.driver.pod.name", &name),
        ("kubernetes.container.image", SPARK_4),
        ("kubernetes.executor.request.cores", "200m"),
    ];
    let mut args = vec!["driver".to_owned(), "--master=k8s://https://kubernetes.default.svc".into()];
    args.extend(settings.iter().chain(more).map(|(key, value)| format!("--conf=spark.{key}={value}")));
    let mut volumes = vec![json!({"name": "job", "configMap": {"name": name}})];
    let mut mounts = vec![json!({"name": "job", "mountPath": "/job"})];
    if let Some((claim, path)) = claim {
        let setting = "--conf=spark.kubernetes.executor.volumes.persistentVolumeClaim.data";
        args.extend([format!("{setting}.options.claimName={claim}"), format!("{setting}.mount.path={path}")]);
        volumes.push(json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}}));
        mounts.push(json!({"name": "data", "mountPath": path}));
    }
    args.push("/job/job.py".into());
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"job": name}}, "spec": {
        "restartPolicy": "Never",
        "volumes": volumes,
        "containers": [{
            "name": "spark",
            "image": SPARK_4,
            "args": args,
            "env": [{"name": "SPARK_DRIVER_BIND_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "resources": {"requests": {"cpu": "200m"}, "limits": {"memory": "1433Mi"}},
            "volumeMounts": mounts,
        }],
    }});
    let data = json!({"job.py": timed::script(work)});
    let script = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let submitted = timed::now();
    namespace.apply(example::list([script, pod])).await?;
    namespace.marks_of(&name, &format!("job={name}"), submitted).await
}
