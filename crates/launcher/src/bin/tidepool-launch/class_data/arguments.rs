//! Pure: which of Spark's JVMs a command line starts, and what the stand-in changes in it.

use tidepool_common::text::starts_with_any;

use super::Archive;

/// The archives are for compressed pointers, which a larger heap may go without.
const LARGEST_HEAP: u64 = 31 << 30;
/// How the options begin that bring an archive of their own, or another layout of objects.
const UNFIT_OPTIONS: &[&str] = &[
    "-XX:SharedArchiveFile",
    "-XX:ArchiveClassesAtExit",
    "-XX:AOT",
    "-XX:+AOT",
    "-Xshare:",
    "-XX:+UseZGC",
    "-XX:-UseCompressed",
    "-XX:+UseCompactObjectHeaders",
    "-XX:ObjectAlignmentInBytes",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jvm {
    /// Spark's own launcher, which only prints the command of the next JVM. That one will want this archive.
    CommandBuilder(Option<Archive>),
    /// A worker, or the JVM that dumps a worker's archive.
    Worker,
    /// A driver or an executor.
    Job,
    Other,
}

impl Jvm {
    pub fn of(arguments: &[String]) -> Self {
        let mut classes = arguments.iter().filter(|argument| argument.starts_with("org.apache.spark."));
        match classes.next() {
            Some(class) if class == "org.apache.spark.launcher.Main" => {
                Self::CommandBuilder(classes.next().and_then(|next| Self::of_class(next).archive()))
            }
            Some(class) => Self::of_class(class),
            None if arguments.last() == Some(&dump_option(Archive::Worker)) => Self::Worker,
            None => Self::Other,
        }
    }

    fn of_class(class: &str) -> Self {
        match class.rsplit('.').next() {
            Some("Worker") => Self::Worker,
            Some("SparkSubmit" | "DriverWrapper" | "CoarseGrainedExecutorBackend") => Self::Job,
            _ => Self::Other,
        }
    }

    pub fn archive(self) -> Option<Archive> {
        match self {
            Self::Worker => Some(Archive::Worker),
            Self::Job => Some(Archive::Job),
            Self::CommandBuilder(_) | Self::Other => None,
        }
    }
}

/// The last option of the JVM that writes `archive` into its current directory.
pub fn dump_option(archive: Archive) -> String {
    format!("-XX:SharedArchiveFile={}", archive.name())
}

/// The command builder lives too briefly for a compiler to pay, and needs only its own jar of the `wildcard`.
pub fn for_command_builder(arguments: &[String], wildcard: &str, own_jar: Option<&str>) -> Vec<String> {
    let narrow = |argument: &String| match (argument.strip_prefix(wildcard), own_jar) {
        (Some(rest), Some(jar)) => format!("{jar}{rest}"),
        _ => argument.clone(),
    };
    std::iter::once("-Xint".into()).chain(arguments.iter().map(narrow)).collect()
}

/// Only MLlib has a use for this module, and any incubator has Java check the whole graph of modules.
pub fn drop_vector_module(arguments: &mut Vec<String>) {
    arguments.retain(|argument| argument != "--add-modules=jdk.incubator.vector");
}

/// Spark puts the class path first. This gives that, and the arguments after it.
pub fn split_class_path(arguments: &[String]) -> Option<(&str, &[String])> {
    match arguments {
        [option, class_path, rest @ ..] if option == "-cp" => Some((class_path, rest)),
        _ => None,
    }
}

/// Whether these options of a JVM's rule our archive out. HotSpot would then refuse to start, or else go without its own
/// archive too.
pub fn rule_out_archive<'a>(mut options: impl Iterator<Item = &'a str>) -> bool {
    options.any(|option| {
        let heap = option.strip_prefix("-Xmx").or(option.strip_prefix("-XX:MaxHeapSize="));
        heap.and_then(bytes).is_some_and(|bytes| bytes > LARGEST_HEAP)
            || starts_with_any(option, UNFIT_OPTIONS)
    })
}

/// A size as Java reads it.
fn bytes(size: &str) -> Option<u64> {
    let digits = size.trim_end_matches(char::is_alphabetic);
    let power =
        ["", "k", "m", "g", "t"].iter().position(|unit| size[digits.len()..].eq_ignore_ascii_case(unit))?;
    Some(digits.parse::<u64>().ok()?.saturating_mul(1 << (10 * power)))
}

/// Ours come first, so that the user's options win.
pub fn with_archive(archive: Archive, class_path: String, rest: &[String]) -> Vec<String> {
    let ours = [
        "-cp".into(),
        class_path,
        "-XX:+IgnoreUnrecognizedVMOptions".into(),
        "-XX:+UnlockDiagnosticVMOptions".into(),
        format!("-XX:SharedArchiveFile={}", archive.path().display()),
        "-XX:+VerifySharedSpaces".into(),
        // Relocating the archive would copy all of it.
        "-XX:ArchiveRelocationMode=0".into(),
        // Netty's events would start Flight Recorder, which no archive can hold.
        "-Dio.netty.jfr.enabled=false".into(),
    ];
    [&ours, rest].concat()
}

/// The agent leaves a JVM with this property out of what it reports.
pub fn for_practice(class_path: String, rest: &[String]) -> Vec<String> {
    [&["-cp".into(), class_path, "-Dtidepool.practice".into()], rest].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(|word| word.replace('@', "org.apache.spark.")).collect()
    }

    #[test]
    fn a_jvm_is_known_by_its_first_class_of_sparks() {
        for (line, jvm) in [
            (
                "-cp a @launcher.Main @deploy.worker.Worker --port 1",
                Jvm::CommandBuilder(Some(Archive::Worker)),
            ),
            ("-cp a @launcher.Main @deploy.SparkSubmit a.py", Jvm::CommandBuilder(Some(Archive::Job))),
            ("-cp a @launcher.Main @deploy.master.Master", Jvm::CommandBuilder(None)),
            ("-cp a @deploy.worker.Worker", Jvm::Worker),
            ("-cp a -Xshare:dump -XX:SharedArchiveFile=worker", Jvm::Worker),
            ("-cp a -Xshare:dump -XX:SharedArchiveFile=job", Jvm::Other),
            ("-cp a @deploy.SparkSubmit --class @examples.Worker a.jar", Jvm::Job),
            ("-cp a -Dx=@Worker @executor.CoarseGrainedExecutorBackend", Jvm::Job),
            ("-cp a @deploy.worker.DriverWrapper", Jvm::Job),
            ("-cp a @deploy.master.Master", Jvm::Other),
            ("-version", Jvm::Other),
        ] {
            assert_eq!(Jvm::of(&words(line)), jvm, "{line}");
        }
    }

    #[test]
    fn the_command_builder_gets_only_its_own_jar() {
        for (own_jar, expected) in
            [(Some("/j/l.jar"), "-Xint -cp /j/l.jar:/b Main"), (None, "-Xint -cp /j/*:/b Main")]
        {
            assert_eq!(for_command_builder(&words("-cp /j/*:/b Main"), "/j/*", own_jar), words(expected));
        }
    }

    #[test]
    fn a_jvm_that_could_not_map_the_archive_is_not_given_it() {
        for (option, is_ruled_out) in [
            ("-XX:SharedArchiveFile=theirs", true),
            ("-XX:AOTCache=app.aot", true),
            ("-XX:+UseZGC", true),
            ("-Xmx32g", true),
            ("-Xmx32768M", true),
            ("-XX:MaxHeapSize=1T", true),
            ("-Xmx31g", false),
            ("-XX:+UseG1GC", false),
        ] {
            assert_eq!(rule_out_archive(["-Da", option].into_iter()), is_ruled_out, "{option}");
        }
    }

    #[test]
    fn a_users_options_follow_ours() {
        let arguments = words("-cp old -Dio.netty.jfr.enabled=true Main");
        let (_, rest) = split_class_path(&arguments).unwrap();
        let changed = with_archive(Archive::Job, "new".into(), rest);
        assert!(changed.starts_with(&words("-cp new")));
        assert!(changed.contains(&"-XX:SharedArchiveFile=/var/lib/spark/classes/job".into()));
        assert!(changed.ends_with(&words("-Dio.netty.jfr.enabled=false -Dio.netty.jfr.enabled=true Main")));
        assert_eq!(split_class_path(&words("-jar a.jar")), None);
    }
}
