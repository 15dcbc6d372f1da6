//! Gives a driver what keeps its outcome true: the jar that is built from `guard/`, and its twin for Python.
//!
//! The jar fails a write to a path that the driver and the workers do not share, and ends a driver whose `main` has
//! thrown. The driver sends it to its executors, so a worker's pod needs nothing.

use tidepool_api::spark_conf::SparkConf;
use tidepool_client::pods::{Role, WORK_DIR};
use tidepool_launcher::plan::Driver;

use super::keys::SUCCESSOR_KEY;
use super::{SparkPod, config_map_volume};

/// Spark puts these before a job's `spark.driver.extraJavaOptions`, so that setting cannot displace the guard.
pub const JAVA_OPTIONS: &str = "spark.driver.defaultJavaOptions";
/// The jar names itself here too, but a value of the job's or the image's would displace that.
pub const PLUGINS: &str = "spark.plugins.defaultList";
const PLUGIN: &str = "dev.tidepool.guard.Plugin";
pub const JAR_IN_WORK_DIR: &str = ".tidepool-guard.jar";

/// `make generate` builds it, and `make lint` fails when it differs from its sources.
pub const JAR: &[u8] = include_bytes!("../../../guard/guard.jar");
/// Ends a Python program that has failed but left a thread.
pub const PYTHON_HOOK: &str = include_str!("sitecustomize.py");
/// The keys of these two in the Cluster's client ConfigMap.
pub const JAR_KEY: &str = "guard.jar";
pub const PYTHON_HOOK_KEY: &str = "guard.py";
pub(super) const GUARD_DIR: &str = "/etc/tidepool-guard";

/// Has the driver's JVM load the jar that [`SparkPod::mount_guard`] provides.
pub fn load_in(conf: &mut SparkConf, role: Role) {
    let argument = if role == Role::Driver { "=application" } else { "" };
    let ours = format!("-javaagent:{WORK_DIR}/{JAR_IN_WORK_DIR}{argument}");
    let options = match conf.get(JAVA_OPTIONS) {
        Some(theirs) => format!("{ours} {theirs}"),
        None => ours,
    };
    conf.insert(JAVA_OPTIONS.into(), options);
    let plugins = match conf.get(PLUGINS).map(|theirs| theirs.trim()) {
        // An empty list is how a job turns the guard off.
        Some("") => return,
        Some(theirs) => format!("{theirs},{PLUGIN}"),
        None => PLUGIN.into(),
    };
    conf.insert(PLUGINS.into(), plugins);
}

impl SparkPod {
    /// The guard comes from the Cluster's ConfigMap, so that it does not depend on our image. In annotations, as the
    /// settings are, it would be most of each driver's pod, and make each write of that pod dearer.
    pub fn mount_guard(&mut self, config_map: String, driver: &mut Driver, is_python: bool) {
        let files = [
            (JAR_KEY, JAR_KEY),
            (PYTHON_HOOK_KEY, "python/sitecustomize.py"),
            (SUCCESSOR_KEY, SUCCESSOR_KEY),
        ];
        self.mount_read_only(GUARD_DIR, config_map_volume("tidepool-guard", config_map, &files));
        driver.mounted_guard = format!("{GUARD_DIR}/{JAR_KEY}");
        driver.guard_jar = format!("{WORK_DIR}/{JAR_IN_WORK_DIR}");
        driver.python_hook_dir = is_python.then(|| format!("{GUARD_DIR}/python"));
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Output};

    use super::*;

    #[test]
    fn a_jobs_own_plugins_keep_the_guard_unless_there_are_none() {
        for (theirs, expected) in [("org.Theirs", "org.Theirs,dev.tidepool.guard.Plugin"), ("", "")] {
            let mut conf = SparkConf::default();
            conf.insert(PLUGINS.into(), theirs.into());
            load_in(&mut conf, Role::Driver);
            assert_eq!(conf.get(PLUGINS).unwrap(), expected);
        }
    }

    /// Runs `program` behind the hook, in an image that has a `sitecustomize` of its own.
    fn run(program: &str) -> Output {
        let (ours, images) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let impatient = PYTHON_HOOK.replace("GRACE_SECONDS = 10.0", "GRACE_SECONDS = 0.0");
        std::fs::write(ours.path().join("sitecustomize.py"), impatient).unwrap();
        std::fs::write(images.path().join("sitecustomize.py"), "print('image', flush=True)").unwrap();
        Command::new("timeout")
            .args(["60", "python3", "-c", program])
            .env("PYTHONPATH", std::env::join_paths([ours.path(), images.path()]).unwrap())
            .env("TIDEPOOL_PYTHON_MAIN", "true")
            .output()
            .unwrap()
    }

    #[test]
    fn python_that_has_raised_ends_although_a_thread_is_left() {
        let ended = run("import threading\n\
                         threading.Thread(target=threading.Event().wait).start()\n\
                         print('unflushed')\n\
                         raise KeyError('no input today')");
        assert_eq!(ended.status.code(), Some(1));
        assert_eq!(String::from_utf8_lossy(&ended.stdout), "image\nunflushed\n");
        assert!(String::from_utf8_lossy(&ended.stderr).ends_with("KeyError: 'no input today'\n"));
    }

    #[test]
    fn python_that_has_exited_with_an_error_ends_although_a_thread_is_left() {
        for (argument, code, said) in [("3", 3, ""), ("'no input'", 1, "SystemExit: no input\n")] {
            let ended = run(&format!(
                "import sys, threading\nthreading.Thread(target=threading.Event().wait).start()\nsys.exit({argument})"
            ));
            assert_eq!((ended.status.code(), &*String::from_utf8_lossy(&ended.stderr)), (Some(code), said));
        }
    }

    #[test]
    fn an_exit_that_is_caught_or_no_error_lets_the_threads_finish() {
        for ending in [
            "sys.exit(0)",
            "try: sys.exit(3)\nexcept SystemExit as caught: assert caught.code == 3",
            "try: sys.exit(3)\nexcept SystemExit: raise SystemExit(0)",
            "threading.Thread(target=sys.exit, args=[3]).start()",
            "assert pickle.loads(pickle.dumps(sys.exit)) is sys.exit",
        ] {
            // The thread outlasts any timer that the hook has started.
            let ended = run(&format!(
                "import pickle, sys, threading\n\
                 timers = lambda: [it.join() for it in threading.enumerate() if it.daemon]\n\
                 finish = lambda: (threading.main_thread().join(), timers(), print('done'))\n\
                 threading.Thread(target=finish).start()\n{ending}"
            ));
            assert_eq!(ended.status.code(), Some(0), "{ending}");
            assert_eq!((&*ended.stdout, &*ended.stderr), (&b"image\ndone\n"[..], &b""[..]), "{ending}");
        }
    }

    #[test]
    fn without_the_launcher_python_notes_its_own_exception() {
        let note = tempfile::NamedTempFile::new().unwrap();
        let path = note.path().display();
        run(&format!(
            "import os\nos.environ['TIDEPOOL_TERMINATION_LOG'] = '{path}'\nraise KeyError('no input')"
        ));
        let message = std::fs::read_to_string(&note).unwrap();
        assert_eq!(message, "Traceback (most recent call last):\nKeyError: 'no input'\n");
    }

    #[test]
    fn python_that_has_returned_lets_its_threads_finish() {
        let ended = run("import threading\n\
                         finish = lambda: (threading.main_thread().join(), print('done'))\n\
                         threading.Thread(target=finish).start()");
        assert_eq!(ended.status.code(), Some(0));
        assert_eq!(String::from_utf8_lossy(&ended.stdout), "image\ndone\n");
    }
}
