//! What the pods that run a job's code are given.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tidepool_api::application::{Application, ValidApplication};
use tidepool_api::field::Invalid;
use tidepool_api::spark_conf::property;
use tidepool_testkit::{merged, stored_cluster, typed};

use crate::cluster::access::{CLIENT_CONFIG, DRIVER_POLICY};
use crate::cluster::desired::{BuildContext, Desired};
use crate::cluster::{drivers, master, workers};
use crate::pods::{OperatorConfig, guard};

/// A Cluster of four-core workers, with `spec` over that.
fn cluster(spec: Value) -> Desired {
    let config = OperatorConfig { image: Some("tidepool".into()), ..Default::default() };
    let base = json!({"image": "spark", "workerGroups": [{"name": "g", "max": 2}]});
    Desired::new(&stored_cluster(merged(base, spec)), Arc::new(config)).unwrap()
}

fn build_context(desired: &Desired) -> BuildContext<'_> {
    BuildContext::of_spec(&desired.cluster, &desired.config)
}

fn application(name: &str, spec: Value) -> Result<ValidApplication, Invalid> {
    let spec = merged(json!({"cluster": "etl", "main": "job.py"}), spec);
    (&Application::new(name, typed(spec))).try_into()
}

fn driver(desired: &Desired, name: &str, spec: Value) -> Value {
    json!(drivers::pod(&build_context(desired), &application(name, spec).unwrap(), 1).unwrap())
}

fn worker(desired: &Desired) -> Value {
    json!(workers::pod(&build_context(desired), &desired.cluster.groups[0], "w", None).unwrap())
}

fn setting<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
    property(pod["metadata"]["annotations"]["tidepool.dev/spark-conf"].as_str()?, key)
}

#[test]
fn drivers_get_the_guard_without_the_agent_and_beside_their_own_options() {
    let desired = cluster(json!({"agent": {"enabled": false}}));
    let pod = driver(&desired, "a", json!({"sparkConf": {"spark.driver.defaultJavaOptions": "-Dtheirs"}}));
    assert_eq!(
        setting(&pod, "spark.driver.defaultJavaOptions"),
        Some("-javaagent:/var/lib/spark/work/.tidepool-guard.jar=application -Dtheirs")
    );
    let client = CLIENT_CONFIG.build(&build_context(&desired)).unwrap().unwrap().object;
    assert_eq!(client["binaryData"]["guard.jar"], json!(ByteString(guard::JAR.to_vec())));
    let mut volumes = pod["spec"]["volumes"].as_array().unwrap().iter();
    let mounted = volumes.find(|volume| volume["configMap"]["name"] == client["metadata"]["name"]).unwrap();
    for item in mounted["configMap"]["items"].as_array().unwrap() {
        let key = item["key"].as_str().unwrap();
        assert!(client["data"][key].is_string() || client["binaryData"][key].is_string(), "{key}");
    }
}

#[test]
fn an_operator_without_an_image_gives_drivers_the_guard() {
    let desired = Desired { config: Arc::default(), ..cluster(json!({})) };
    assert_eq!(
        setting(&driver(&desired, "a", json!({})), "spark.driver.defaultJavaOptions"),
        Some("-javaagent:/var/lib/spark/work/.tidepool-guard.jar=application")
    );
}

#[test]
fn an_executor_size_that_the_job_did_not_set_shrinks_to_its_cap() {
    let client = |conf: Value| json!({"client": {"sparkConf": conf}});
    for (spec, conf, cores) in [
        (json!({}), json!({"spark.cores.max": 1}), "1"),
        (json!({}), json!({"spark.cores.max": 9}), "4"),
        (json!({}), json!({"spark.cores.max": 3, "spark.executor.cores": 2}), "2"),
        (client(json!({"spark.executor.cores": 3})), json!({"spark.cores.max": 2}), "2"),
        (client(json!({"spark.cores.max": 2})), json!({}), "2"),
        (client(json!({"spark.cores.max": 2})), json!({"spark.cores.max": 8}), "4"),
        (json!({"sparkConf": {"spark.deploy.defaultCores": 3}}), json!({}), "3"),
    ] {
        let desired = cluster(spec);
        let job = json!({"sparkConf": conf});
        assert_eq!(
            setting(&driver(&desired, "a", job.clone()), "spark.executor.cores"),
            Some(cores),
            "{job}"
        );
        let reserved = drivers::executor(&build_context(&desired), &application("a", job).unwrap());
        assert_eq!(reserved.cores_each, cores.parse().ok());
    }
}

#[test]
fn a_drivers_default_executor_fits_the_clusters_cap() {
    let desired = cluster(json!({"client": {"sparkConf": {"spark.cores.max": 2}}}));
    let client = CLIENT_CONFIG.build(&build_context(&desired)).unwrap().unwrap().object.to_string();
    assert!(client.contains("spark.executor.cores=2"), "{client}");
}

#[test]
fn a_cap_below_the_jobs_own_executor_size_is_refused_by_name() {
    let conf = json!({"sparkConf": {"spark.cores.max": 1, "spark.executor.cores": 2}});
    assert_eq!(application("a", conf).unwrap_err().field, "spec.sparkConf[spark.cores.max]");

    let capped = cluster(json!({"client": {"sparkConf": {"spark.cores.max": 1}}}));
    let large = application("a", json!({"sparkConf": {"spark.executor.cores": 2}})).unwrap();
    let refusal = drivers::pod(&build_context(&capped), &large, 1).unwrap_err();
    assert_eq!(refusal.field, "spec.sparkConf[spark.executor.cores]");
}

fn on_host_network() -> Desired {
    let template = json!({"spec": {"hostNetwork": true}});
    cluster(json!({
        "master": {"podTemplate": template},
        "workerGroups": [{"name": "g", "max": 2, "podTemplate": template}],
        "networkPolicy": {"clients": [{"ipBlock": {"cidr": "10.0.0.0/16"}}]},
    }))
}

#[test]
fn pods_on_the_host_network_find_the_master_and_can_share_a_node() {
    let desired = on_host_network();
    let job = json!({"driver": {"podTemplate": {"spec": {"hostNetwork": true}}}});
    let master = json!(master::template(&build_context(&desired)).unwrap());
    let mut taken = BTreeSet::new();
    for pod in [master, worker(&desired), driver(&desired, "a", job.clone()), driver(&desired, "b", job)] {
        assert_eq!(pod["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
        for container in pod["spec"]["containers"].as_array().unwrap() {
            for port in container["ports"].as_array().unwrap() {
                assert!(taken.insert(port["containerPort"].as_u64()), "two pods have {port}");
            }
        }
        let agent = &pod["spec"]["containers"][1];
        assert!(agent["command"].to_string().contains(&format!(":{}", agent["ports"][0]["containerPort"])));
    }
}

#[test]
fn a_dns_policy_that_a_template_chose_stays() {
    let template = json!({"spec": {"hostNetwork": true, "dnsPolicy": "None"}});
    let desired = cluster(json!({"workerGroups": [{"name": "g", "max": 2, "podTemplate": template}]}));
    assert_eq!(worker(&desired)["spec"]["dnsPolicy"], "None");
    assert_eq!(worker(&cluster(json!({})))["spec"]["dnsPolicy"], Value::Null);
}

#[test]
fn executors_on_the_host_network_may_call_their_driver() {
    let admits_nodes = |desired: &Desired| {
        DRIVER_POLICY
            .build(&build_context(desired))
            .unwrap()
            .unwrap()
            .object
            .to_string()
            .contains("10.0.0.0/16")
    };
    assert!(admits_nodes(&on_host_network()));
    assert!(!admits_nodes(&cluster(
        json!({"networkPolicy": {"clients": [{"ipBlock": {"cidr": "10.0.0.0/16"}}]}})
    )));
}

#[test]
fn no_shell_decides_anything_before_the_launcher_takes_over() {
    let desired = cluster(json!({"workerGroups": [{"name": "g", "max": 2, "mempool": "1Gi"}]}));
    let master = json!(master::template(&build_context(&desired)).unwrap());
    for pod in [master, worker(&desired), driver(&desired, "a", json!({}))] {
        let containers = ["initContainers", "containers"].map(|list| pod["spec"][list].as_array());
        for container in containers.into_iter().flatten().flatten() {
            let command: Vec<String> = typed(container["command"].clone());
            if command[0] == tidepool_launcher::plan::PROGRAM_IN_IMAGE {
                continue;
            }
            let (before, _) = command[2].split_once("/launcher' run ").expect("it hands over");
            let decides = |word: &&str| ["if", "case", "for", "while", "until", "&&", "||"].contains(word);
            assert_eq!(before.split_whitespace().find(decides), None, "{before}");
        }
    }
}
