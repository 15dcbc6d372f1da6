//! `tidepool submit --dry-run`, which needs no cluster.

use std::process::Command;

use serde_json::{Value, json};

/// Runs it among a few files. Returns the documents that it prints, or its complaint.
fn submit(words: &[&str], properties: &[u8]) -> Result<Vec<Value>, String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir(dir.path().join("lib")).unwrap();
    for name in ["job.py", "lib/job.py", "lib/util.zip", "two words.py"] {
        std::fs::write(dir.path().join(name), b"\xff\n").unwrap();
    }
    std::fs::write(dir.path().join("job.conf"), properties).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidepool"));
    let output = command.current_dir(&dir).args(["submit", "--dry-run"]).args(words).output().unwrap();
    match output.status.success() {
        true => Ok(tidepool_common::yaml::documents(str::from_utf8(&output.stdout).unwrap()).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[test]
fn spark_submits_flags_become_an_application_and_its_files() {
    let words = "--master tidepool://data/etl --deploy-mode cluster --name Nightly_ETL! --driver-memory 2g --queue root.default \
        --conf spark.executor.memory=1g --executor-memory 4g -c spark.a=b=c --driver-java-options -Dx=y \
        --jars local:///opt/a.jar,s3a://b/c.jar --archives file:lib/util.zip#env job.py -- --name x";
    let documents = submit(&words.split(' ').collect::<Vec<_>>(), b"").unwrap();
    let [files, application] = &documents[..] else { panic!("{documents:?}") };
    assert_eq!(files["data"], json!({"job.py": "/wo=", "util.zip": "/wo="}));
    assert_eq!(files["metadata"], application["metadata"]);
    let (name, spec) = (application["metadata"]["name"].as_str().unwrap(), &application["spec"]);
    assert!(
        name.starts_with("nightly-etl-") && application["metadata"]["namespace"] == "data",
        "{application}"
    );
    let expected = json!({
        "cluster": "etl", "main": "job.py", "arguments": ["--", "--name", "x"], "files": {"secret": name},
        "jars": ["local:///opt/a.jar", "s3a://b/c.jar"], "driver": {"cores": 1, "memory": "2048Mi"},
        "retries": 0, "suspend": false, "ttl": "24h",
        "sparkConf": {
            "spark.a": "b=c", "spark.app.name": "Nightly_ETL!", "spark.archives": "util.zip#env",
            "spark.driver.extraJavaOptions": "-Dx=y", "spark.executor.memory": "4g",
        },
    });
    assert_eq!(*spec, expected);
}

#[test]
fn a_password_goes_into_the_secret_however_it_is_given() {
    let words = "--cluster etl --properties-file job.conf --conf spark.hadoop.fs.s3a.secret.key=ZQ1 \
        --conf spark.kubernetes.driverEnv.DB_PASSWORD=ZQ2 --conf spark.kubernetes.driverEnv.MODE=fast \
        --driver-java-options -Ddb.pwd=ZQ3 --jars https://etl:ZQ4@example.com/a.jar \
        https://etl:ZQ5@example.com/job.py --token ZQ6 --db=postgresql://etl:ZQ7@db --day 1 ${secret:ZQ8}";
    let documents = submit(&words.split(' ').collect::<Vec<_>>(), b"spark.executorEnv.API_KEY ZQ9").unwrap();
    let [secret, application] = &documents[..] else { panic!("{documents:?}") };
    assert!(!application.to_string().contains("ZQ"), "{application}");
    assert_eq!((&secret["kind"], secret["data"].as_object().unwrap().len()), (&json!("Secret"), 9));
    let spec = &application["spec"];
    assert_eq!(spec["main"], "https://${secret:.secret-6}@example.com/job.py");
    assert_eq!([&spec["arguments"][3], &spec["arguments"][4]], ["--day", "1"]);
    assert_eq!(
        spec["driver"]["podTemplate"]["spec"]["containers"][0]["env"][1],
        json!({"name": "MODE", "value": "fast"})
    );
}

#[test]
fn durations_take_days_and_sizes_take_both_spellings() {
    for (size, sparks) in [("2g", "2g"), ("2Gi", "2048m")] {
        let line = format!(
            "--cluster etl --ttl 7d --timeout 1m30s --driver-memory {size} --executor-memory {size} job.py"
        );
        let documents = submit(&line.split(' ').collect::<Vec<_>>(), b"").unwrap();
        let spec = &documents[1]["spec"];
        assert_eq!([&spec["ttl"], &spec["timeout"]], ["7d", "1m30s"]);
        assert_eq!(spec["driver"]["memory"], "2048Mi");
        assert_eq!(spec["sparkConf"]["spark.executor.memory"], sparks);
    }
}

#[test]
fn a_file_that_no_secret_can_hold_is_copied() {
    let documents = submit(&["--cluster", "etl", "two words.py"], b"").unwrap();
    assert_eq!(
        (documents.len(), &documents[0]["metadata"]["annotations"]),
        (1, &json!({"tidepool.dev/upload": "true"}))
    );
}

#[test]
fn a_properties_file_is_read_however_it_was_saved() {
    let text = "spark.master tidepool://data/etl\n# a comment\n\nspark.a = caf\u{e9} \nspark.b: 1,\\\n  2";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.into(), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")).into_bytes(), utf16] {
        let documents = submit(&["--properties-file", "job.conf", "local:///job.py"], &saved).unwrap();
        assert_eq!(documents[0]["spec"]["sparkConf"], json!({"spark.a": "caf\u{e9}", "spark.b": "1,2"}));
    }
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    for (words, named) in [
        ("job.py", "--cluster NAME"),
        ("--master yarn job.py", "tidepool://NAMESPACE/NAME"),
        ("--cluster etl jb.py", "cannot read \"jb.py\""),
        ("--cluster etl --py-files lib job.py", "zip"),
        ("--cluster etl --py-files lib/job.py job.py", "rename one"),
        ("--cluster etl --conf spark.driver.host=me job.py", "spark.driver.host"),
        ("--cluster etl --conf spark.a job.py", "KEY=VALUE"),
        ("--cluster etl --driver-memory lots job.py", "--driver-memory"),
        ("--cluster etl --timeout soon job.py", "--timeout"),
        ("--cluster etl --principal me job.py", "--principal"),
        ("--cluster etl --properties-file none job.py", "--properties-file none"),
    ] {
        let complaint = submit(&words.split(' ').collect::<Vec<_>>(), b"").unwrap_err();
        assert!(complaint.contains(named), "{words}: {complaint}");
    }
}

/// kubectl reads YAML 1.1, to which each of these is a boolean or a number unless it is quoted.
#[test]
fn what_kubectl_would_read_as_no_string_is_quoted_in_keys_and_values() {
    for word in ["yes", "NO", "on", "Off", "y", "n", "1_000", "2026_01_31"] {
        let output = Command::new(env!("CARGO_BIN_EXE_tidepool"))
            .args(["submit", "--dry-run", "--cluster", "etl", "--label", &format!("{word}={word}")])
            .arg("local:///job.py")
            .output()
            .unwrap();
        let yaml = String::from_utf8(output.stdout).unwrap().replace('\'', "\"");
        assert!(yaml.contains(&format!("{word:?}: {word:?}\n")), "{word}: {yaml}");
    }
}
