//! The command of a `spark` container: it hands over to the launcher, or else takes the plain path.
//!
//! An init container would bring the launcher for certain. But it would delay every start, and hold Spark up for as
//! long as our image is missing. So the agent's container brings it, which starts just after Spark's, and Spark waits
//! only briefly. The plain path is for a pod that has no agent, or whose node is still pulling our image. It does what
//! Spark cannot run without, as a list of commands, and decides next to nothing.

use crate::failure::{Failure, Kind};
use crate::plan::{
    ClassData, Delivery, Driver, ENDED_FILE, ERROR_MARK, INSTALLED_NAME, Plan, STAND_IN_HOME, UPLOADED_FILE,
    variable,
};

/// Enough for a busy node to start the agent's container, if it has the image.
const DELIVERY_SECONDS: u32 = 3;

/// Hadoop refuses a user with no name, so no job would run on OpenShift without it.
const NAME_THE_USER: &str = r#"id -un &>/dev/null || { echo "spark:x:$(id -u):$(id -g)::/tmp:/bin/false" >/tmp/.passwd; export NSS_WRAPPER_PASSWD=/tmp/.passwd NSS_WRAPPER_GROUP=/etc/group LD_PRELOAD="${LIBNSS_WRAPPER_PATH:-libnss_wrapper.so} $LD_PRELOAD"; }"#;
/// For an image whose Spark comes without Hadoop.
const FIND_HADOOP: &str = r#"[[ $SPARK_DIST_CLASSPATH || ! -x $HADOOP_HOME/bin/hadoop ]] || export SPARK_DIST_CLASSPATH=$("$HADOOP_HOME/bin/hadoop" classpath)"#;
const IMAGES_DEFAULTS: &str = r#""${SPARK_CONF_DIR:-${SPARK_HOME:-/opt/spark}/conf}/spark-defaults.conf""#;
const SPARK_SUBMIT: &str = r#""${SPARK_HOME:-/opt/spark}/bin/spark-submit""#;

/// A script for `bash -c`, whose arguments are Spark's. The pod has `plan` as JSON in `plan_file`.
pub fn script(plan: &Plan, plan_file: &str, delivery: Option<Delivery>) -> String {
    let mut lines = Vec::new();
    if let Some(delivery) = delivery {
        lines.extend(hand_over(plan_file, delivery));
    }
    if plan.packages.is_some() {
        lines.push("echo 'Error: this pod may not run programs from its own volumes, and so cannot run uv' >&2; exit 1".into());
        return lines.join("\n");
    }
    lines.extend(prepare(plan));
    if let (Some(class_data), Some(delivery)) = (&plan.class_data, delivery) {
        lines.extend(use_launcher_later(class_data, delivery));
    }
    match &plan.driver {
        Some(driver) => lines.extend(run_driver(driver)),
        None => lines.push(r#"exec "${SPARK_HOME:-/opt/spark}/bin/spark-class" "$@""#.into()),
    }
    lines.join("\n")
}

fn hand_over(plan_file: &str, delivery: Delivery) -> Vec<String> {
    let signal = quote(delivery.signal);
    vec![
        format!("mkfifo -m 666 {signal} 2>/dev/null"),
        format!("timeout {DELIVERY_SECONDS} cat {signal}"),
        // With this, bash goes on after an `exec` that has failed.
        "shopt -s execfail".into(),
        format!(r#"exec {} run {} "$@""#, launcher(delivery), quote(plan_file)),
        format!(
            r#"echo "Starting without the launcher, since the agent's container has not started yet{ERROR_MARK}" >&2"#
        ),
    ]
}

fn prepare(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(seconds) = plan.late_start_hold_seconds {
        lines.push("now=$(date +%s)".into());
        lines.push(format!("sleep $(({seconds} * (now > ${{{}:-now}})))", variable::START_BY));
    }
    if let Some(lock) = &plan.recovery_lock {
        // The operator gives up a default claim only if its master fails to start.
        lines.push(format!("exec 9>>{} || exit", quote(lock)));
        lines.push(format!("chmod a+rw {} 2>/dev/null", quote(lock)));
        lines.push("echo 'Waiting until no other master has this recovery volume'".into());
        lines.push("flock 9".into());
    }
    if let Some(options) = &plan.leading_java_options {
        let rest = r#""${JAVA_TOOL_OPTIONS:+ $JAVA_TOOL_OPTIONS}""#;
        lines.push(format!("export JAVA_TOOL_OPTIONS={}{rest}", quote(options)));
    }
    lines.push(FIND_HADOOP.into());
    if let Some(entry) = &plan.trailing_class_path {
        let start = r#""${SPARK_DIST_CLASSPATH:+$SPARK_DIST_CLASSPATH:}""#;
        lines.push(format!("export SPARK_DIST_CLASSPATH={start}{}", quote(entry)));
    }
    lines.push(NAME_THE_USER.into());
    lines
}

/// A master or a worker outlives the pull of our image, and should not go without archives for the rest of its life.
fn use_launcher_later(class_data: &ClassData, delivery: Delivery) -> Option<String> {
    match class_data {
        ClassData::Master { practice_job } => {
            let signal = quote(delivery.signal);
            let make = format!("{} make-archives {}", launcher(delivery), quote(practice_job));
            Some(format!("( (cat {signal}; exec {make}) 9>&- &)"))
        }
        ClassData::Worker { late_stand_in_home } => Some(format!(
            r#"export {}="$JAVA_HOME" JAVA_HOME={} TIDEPOOL_STAND_IN={}"#,
            variable::REAL_JAVA_HOME,
            quote(late_stand_in_home),
            quote(&format!("{}/{STAND_IN_HOME}/bin/java", delivery.folder)),
        )),
        ClassData::Driver => None,
    }
}

fn run_driver(driver: &Driver) -> Vec<String> {
    let termination_log = quote(&driver.termination_log);
    // A command that fails ends the script, and the failure that was noted before it stays.
    let note = |kind| format!("echo {} >{termination_log}", quote(&Failure::of(kind).to_message()));
    let mut lines = vec![format!("cd {}", quote(&driver.work_dir))];
    lines.push(format!("trap {} EXIT", quote(&tell_agent_of_end(driver))));
    if driver.awaits_upload {
        lines.push(format!("mkfifo {UPLOADED_FILE} 2>/dev/null"));
    }
    lines.push("set -e".into());
    lines.push(format!("cp {} {}", quote(&driver.mounted_guard), quote(&driver.guard_jar)));
    let (ours, both) = (quote(&driver.mounted_settings), quote(&driver.properties_file));
    lines.push(format!("{{ cat {IMAGES_DEFAULTS} 2>/dev/null || :; echo; echo; cat {ours}; }} >{both}"));
    for folder in &driver.files_dirs {
        lines.push(format!("cp -R {} .", quote(&format!("{folder}/..data/."))));
    }
    if driver.awaits_upload {
        lines.push(note(Kind::NoUpload));
        lines.push(format!("timeout 1h cat {UPLOADED_FILE}"));
        // A submitter that tries again would wait for ever at a FIFO that nobody reads.
        lines.push(format!("touch {UPLOADED_FILE}.new"));
        lines.push(format!("mv {UPLOADED_FILE}.new {UPLOADED_FILE}"));
    }
    if let Some(main) = &driver.local_main {
        lines.push(note(Kind::NoMain));
        lines.push(format!("test -e {}", quote(main)));
    }
    lines.push(format!(": >{termination_log}"));
    // Nothing reads the output here, so the guard notes the exception that ends `main`.
    lines.push(format!("export TIDEPOOL_TERMINATION_LOG={termination_log}"));
    if let Some(path) = driver.python_path() {
        lines.push(format!(r#"export PYTHONPATH={}"${{PYTHONPATH:+:$PYTHONPATH}}""#, quote(&path)));
    }
    if driver.python_hook_dir.is_some() {
        lines.push(format!("export {}=true", variable::PYTHON_MAIN));
    }
    if let Some(file) = &driver.token_file {
        lines.push(format!("digest=$(sha256sum <{})", quote(file)));
        lines.push(format!("export {}=${{digest%% *}}", variable::CONNECT_TOKEN));
    }
    lines.push("set +e".into());
    let copy = driver
        .kept_dir
        .as_ref()
        .map_or("cat".into(), |folder| format!("tee -p -a {}", quote(&format!("{folder}/output"))));
    lines.push(format!("exec > >(exec {copy}); output_copier=$!"));
    // `sed -u` would read a byte at a time.
    lines.push(format!(
        "exec 2> >({copy} | {{ stdbuf -oL sed 's/$/{ERROR_MARK}/' || cat; }} >&2); error_copier=$!"
    ));
    lines.push("trap 'kill $!' TERM".into());
    lines.push(match driver.stager_arguments {
        _ if driver.is_shared_job => format!(r#""${{{}:-python3}}" "$@" &"#, variable::PYTHON),
        0 => format!(r#"{SPARK_SUBMIT} "$@" &"#),
        count => {
            format!(r#"{SPARK_SUBMIT} "${{@:1:{count}}}" && exec {SPARK_SUBMIT} "${{@:{}}}" &"#, count + 1)
        }
    });
    // The first `wait` returns early after a signal, and the second has the job's own exit code either way.
    lines.push("wait $!".into());
    lines.push("trap '' TERM; wait $!; code=$?".into());
    // The container's end would kill the copiers. A process that the job has left may keep their pipes open.
    lines.push("exec >/dev/null 2>&1".into());
    for copier in ["$output_copier", "$error_copier"] {
        lines.push(format!("timeout 2 tail --pid {copier} --sleep-interval 0.02 --follow /dev/null"));
    }
    lines.push("exit $code".into());
    lines
}

/// The commands of an exit trap. An agent that was too late with the launcher may have started since.
fn tell_agent_of_end(driver: &Driver) -> String {
    let mut commands = vec!["code=$?".to_owned(), "set +e".into()];
    if let Some(folder) = &driver.kept_dir {
        let (partial, end) = (quote(&format!("{folder}/end.partial")), quote(&format!("{folder}/end")));
        commands.push(format!("{{ echo $code; cat {}; }} >{partial}", quote(&driver.termination_log)));
        commands.push(format!("mv {partial} {end}"));
    }
    commands.push(format!("touch {ENDED_FILE}"));
    commands.join("; ")
}

fn launcher(delivery: Delivery) -> String {
    quote(&format!("{}/{INSTALLED_NAME}", delivery.folder))
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
