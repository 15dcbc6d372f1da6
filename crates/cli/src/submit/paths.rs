//! Makes the paths in class paths, Java options and Python's variables mean in the driver's pod what they meant here.

use std::path::Path;

use tidepool_api::spark_conf::SparkConf;

use super::files::Files;

const DRIVERS: [&str; 2] = ["spark.driver.extraClassPath", "spark.driver.extraJavaOptions"];
/// An executor gets its files only after its JVM has started, so there a full path stays. The image may have it too.
const EXECUTORS: &str = "spark.executor.extraJavaOptions";
/// What stands before and after a path in those.
const BORDERS: [char; 6] = [' ', '=', ':', ',', '"', '\''];

/// Writes the name that the driver has for each file in place of its path on this machine.
pub fn follow_files(conf: &mut SparkConf, files: &Files) {
    for key in DRIVERS.into_iter().chain([EXECUTORS]) {
        let Some(value) = conf.get_mut(key) else { continue };
        let follow = |piece: &str| {
            let path = piece.trim_end_matches(BORDERS);
            let stays = key == EXECUTORS && path.starts_with('/');
            new_names(path, files)
                .filter(|_| !stays)
                .map_or(piece.into(), |names| names + &piece[path.len()..])
        };
        *value = value.split_inclusive(BORDERS).map(follow).collect();
    }
}

/// `None` if it names none of the files. A class path's `folder/*` names all of that folder's jars.
fn new_names(path: &str, files: &Files) -> Option<String> {
    if let Some(folder) = path.strip_suffix("/*") {
        let folder = std::fs::canonicalize(folder).ok()?;
        let jars = files
            .0
            .iter()
            .filter(|(name, file)| name.ends_with(".jar") && file.path.parent() == Some(&folder));
        let jars = Vec::from_iter(jars.map(|(name, _)| name.as_str()));
        return (!jars.is_empty()).then(|| jars.join(":"));
    }
    let place = std::fs::canonicalize(path).ok()?;
    files.0.iter().find(|(_, file)| file.path == place).map(|(name, _)| name.clone())
}

/// Spark's guide sets these variables to a packed environment or a PEX. Many people also have them set to a Python of
/// their own machine, which a pod lacks. Returns a warning for each that is not plainly the first.
pub fn adopt_python(conf: &mut SparkConf) -> Vec<String> {
    let mut warnings = Vec::new();
    for (variable, key) in
        [("PYSPARK_PYTHON", "spark.pyspark.python"), ("PYSPARK_DRIVER_PYTHON", "spark.pyspark.driver.python")]
    {
        let Some(python) =
            std::env::var(variable).ok().filter(|python| !python.is_empty() && !conf.contains_key(key))
        else {
            continue;
        };
        let path = Path::new(&python);
        let is_shipped = |name: &std::ffi::OsStr| {
            let lists = ["spark.files", "spark.archives"].into_iter().filter_map(|key| conf.get(key));
            lists.flat_map(|list| list.split([',', '#', '/'])).any(|entry| name == entry)
        };
        if path.is_absolute() && !path.exists() {
            warnings.push(format!(
                "{variable} is {python:?}, which this machine lacks, so it is looked for in the image"
            ));
        } else if path.is_absolute() || !path.iter().find(|part| *part != ".").is_some_and(is_shipped) {
            warnings.push(format!(
                "{variable} is not among the job's files, so it is not used: to use it anyway, set {key}"
            ));
            continue;
        }
        conf.insert(key.into(), python);
    }
    warnings
}
