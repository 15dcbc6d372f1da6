//! `tidepool submit --dry-run`, which needs no cluster.

use std::process::{Command, Output};

use serde_json::{Value, json};

/// Runs it among a few files, of which `job.conf` has `text`.
fn run(words: &[&str], text: &[u8], variables: &[(&str, &str)]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir(dir.path().join("lib")).unwrap();
    for name in ["job.py", "lib/job.py", "lib/util.zip", "lib/pg.jar", "two words.py"] {
        std::fs::write(dir.path().join(name), b"\xff\n").unwrap();
    }
    std::fs::write(dir.path().join("job.conf"), text).unwrap();
    assert!(Command::new("mkfifo").arg(dir.path().join("pipe")).status().unwrap().success());
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidepool"));
    command.env_clear().envs(variables.iter().copied());
    command.current_dir(&dir).args(["submit", "--dry-run"]).args(words).output().unwrap()
}

/// Returns the documents that it prints, or its complaint.
fn submit(words: &[&str], text: &[u8]) -> Result<Vec<Value>, String> {
    let output = run(words, text, &[]);
    match output.status.success() {
        true => Ok(tidepool_common::yaml::documents(str::from_utf8(&output.stdout).unwrap()).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

/// The spec that this line amounts to on the Cluster `etl`, and its warnings.
fn spec(line: &str, text: &[u8], variables: &[(&str, &str)]) -> (Value, String) {
    let output =
        run(&Vec::from_iter(["--cluster", "etl"].into_iter().chain(line.split(' '))), text, variables);
    let (printed, said) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    (tidepool_common::yaml::documents(&printed).unwrap().pop().expect(&said)["spec"].take(), said)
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
    assert!(name == "nightly-etl" && application["metadata"]["namespace"] == "data", "{application}");
    let expected = json!({
        "cluster": "etl", "main": "job.py", "arguments": ["--", "--name", "x"], "files": {"secret": name},
        "jars": ["local:///opt/a.jar", "s3a://b/c.jar"], "driver": {"cores": 1, "memory": "2048Mi"},
        "retries": 0, "suspend": false,
        "sparkConf": {
            "spark.a": "b=c", "spark.app.name": "Nightly_ETL!", "spark.archives": "util.zip#env",
            "spark.driver.extraJavaOptions": "-Dx=y", "spark.executor.memory": "4g",
            "spark.yarn.queue": "root.default",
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
    assert_eq!((&secret["kind"], secret["stringData"].as_object().unwrap().len()), (&json!("Secret"), 9));
    let spec = &application["spec"];
    assert_eq!(spec["main"], "https://${secret:.secret-6}@example.com/job.py");
    assert_eq!([&spec["arguments"][3], &spec["arguments"][4]], ["--day", "1"]);
    assert_eq!(spec["sparkConf"]["spark.kubernetes.driverEnv.MODE"], "fast");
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
    assert_eq!(documents.len(), 1);
    assert_eq!(documents[0]["metadata"]["annotations"], json!({"tidepool.dev/upload": "true"}));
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
fn requirements_are_read_however_they_were_saved_and_are_never_options() {
    let text = "# Ours, né à Paris\r\npandas==2.2.3  # pinned\r\n\r\nsix\r\n";
    let utf16 = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in
        [text.into(), format!("\u{feff}{text}").into(), utf16, b"# n\xe9\npandas==2.2.3\nsix".to_vec()]
    {
        let (spec, _) = spec("--requirements job.conf job.py", &saved, &[]);
        assert_eq!(spec["python"], json!({"requirements": ["pandas==2.2.3", "six"]}));
    }
    let complaint = submit(&["--cluster", "etl", "--requirements", "job.conf", "job.py"], b"six\n--no-index")
        .unwrap_err();
    assert!(complaint.contains("job.conf, line 2: --no-index is an option"), "{complaint}");
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    for (words, named) in [
        ("job.py", "--cluster NAME"),
        ("--master yarn job.py", "tidepool://NAMESPACE/NAME"),
        ("--cluster etl jb.py", "cannot read \"jb.py\""),
        ("--cluster etl --py-files lib job.py", "zip"),
        ("--cluster etl --py-files lib/job.py job.py", "rename one"),
        ("--cluster etl --jars s3a://lake/pg.jar,lib/pg.jar job.py", "both be \"pg.jar\""),
        ("--cluster etl --archives lib/util.zip#job.py job.py", "both be \"job.py\""),
        ("--cluster etl --files job.conf#../up job.py", "must be a name"),
        ("--cluster etl --jars s3a://lake/1/a.jar s3a://lake/2/a.jar", "both be \"a.jar\""),
        ("--cluster etl --py-files s3a://lake/lib/ job.py", "is a folder"),
        ("--cluster etl --files job.conf#a[1] job.py", "a list or a pattern"),
        ("--cluster etl --num-executors many job.py", "spark.executor.instances"),
        ("--cluster etl -n Data job.py", "namespace"),
        ("--cluster etl --files pipe job.py", "\"pipe\" is a pipe"),
        ("--cluster etl --properties-file pipe job.py", "\"pipe\" is a pipe"),
        ("--cluster etl --jars lib/*.war job.py", "no file matches \"lib/*.war\""),
        ("--cluster etl --pod-template job.conf job.py", "pod template \"job.conf\""),
        ("--cluster etl --conf spark.remote=sc://a job.py", "spark.remote"),
        ("--cluster ETL job.py", "not a Cluster's name"),
        ("--cluster etl --retries 1001 job.py", "--retries"),
        ("--cluster etl --driver-cores 0 job.py", "--driver-cores"),
        ("--kill night", "tidepool cancel"),
        ("--cluster etl --conf spark.a job.py", "KEY=VALUE"),
        ("--cluster etl --driver-memory lots job.py", "--driver-memory"),
        ("--cluster etl --timeout soon job.py", "--timeout"),
        ("--cluster etl --principal me job.py", "--principal"),
        ("--cluster etl --properties-file none job.py", "--properties-file: cannot read \"none\""),
    ] {
        let complaint = submit(&words.split(' ').collect::<Vec<_>>(), b"").unwrap_err();
        assert!(complaint.contains(named), "{words}: {complaint}");
    }
}

#[test]
fn a_manifest_for_git_is_the_same_each_time_and_has_text_as_text() {
    let print = |user| {
        run(&["--cluster", "etl", "--files", "job.conf", "job.py"], b"one\n  two\n", &[("USER", user)]).stdout
    };
    assert_eq!(print("ann"), print("bob"));
    let printed = String::from_utf8(print("ann")).unwrap();
    assert!(
        printed.contains("  job.conf: |\n    one\n      two\n") && !printed.contains("immutable"),
        "{printed}"
    );
}

#[test]
fn what_has_no_effect_or_is_misspelt_is_named_and_stops_nothing() {
    let file = b"sprak.sql.ansi.enabled false\nspark.executor.memroy 4g\nspark.my.own 1";
    let (_, said) =
        spec("--properties-file job.conf --queue a --conf spark.driver.host=me job.py", file, &[]);
    assert!(
        said.contains("no effect here: spark.driver.host, spark.yarn.queue, sprak.sql.ansi.enabled."),
        "{said}"
    );
    assert!(said.contains("did you mean spark.executor.memory?") && said.lines().count() == 2, "{said}");
}

#[test]
fn a_path_follows_its_file_and_no_other_changes() {
    let line = "--jars lib/*.jar --files job.conf#app.conf --driver-class-path lib/*:/opt/a.jar:./lib/pg.jar \
        --driver-java-options -Da=file:job.conf,lib/util.zip job.py";
    let (spec, _) = spec(line, b"", &[]);
    assert_eq!([&spec["jars"][0], &spec["sparkConf"]["spark.files"]], ["pg.jar", "app.conf"]);
    assert_eq!(spec["sparkConf"]["spark.driver.extraClassPath"], "pg.jar:/opt/a.jar:pg.jar");
    assert_eq!(spec["sparkConf"]["spark.driver.extraJavaOptions"], "-Da=file:app.conf,lib/util.zip");
}

#[test]
fn the_shells_python_counts_only_if_a_pod_could_have_it() {
    for (python, is_taken) in [
        ("./env/bin/python", true),
        ("/opt/none/python", true),
        ("/bin/sh", false),
        ("./venv/bin/python", false),
        ("python3", false),
    ] {
        let (spec, said) = spec("--archives lib/util.zip#env job.py", b"", &[("PYSPARK_PYTHON", python)]);
        assert_eq!(spec["sparkConf"]["spark.pyspark.python"] == python, is_taken, "{python}");
        assert_eq!(said.contains("so it is not used"), !is_taken, "{python}");
    }
}

#[test]
fn sparks_pod_template_has_its_first_container_for_the_driver() {
    let pod = "\u{feff}kind: Pod\r\nmetadata: {name: a}\r\nspec: {containers: [{name: main, image: ours}, {name: b, image: c}]}";
    let (spec, _) = spec("--pod-template job.conf job.py", pod.as_bytes(), &[]);
    let containers = json!([{"name": "spark"}, {"name": "b", "image": "c"}]);
    assert_eq!(spec["driver"]["podTemplate"], json!({"metadata": {}, "spec": {"containers": containers}}));
    assert_eq!(spec["driver"]["image"], "ours");
}

#[test]
fn a_pod_templates_password_goes_into_the_secret_and_its_modes_are_octal() {
    let template = "spec:\n  volumes: [{name: a, secret: {secretName: b, defaultMode: 0440}}]\n  \
        containers: [{name: spark, env: [{name: DB_PASSWORD, value: ZQ}]}]";
    let options = "--driver-java-options=-Dpwd=ZQ -javaagent:a.jar";
    let documents =
        submit(&["--cluster", "etl", "--pod-template", "job.conf", options, "job.py"], template.as_bytes())
            .unwrap();
    let spec = &documents[1]["spec"];
    assert!(!spec.to_string().contains("ZQ") && spec.to_string().contains("} -javaagent:a.jar"), "{spec}");
    assert_eq!(spec["driver"]["podTemplate"]["spec"]["volumes"][0]["secret"]["defaultMode"], 0o440);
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
