//! Hiding secrets in the command lines that are shown.

use tidepool_common::secrets;

const HIDDEN: &str = "<hidden>";

pub fn hide<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let arguments = Vec::from_iter(arguments);
    let found = secrets::in_arguments(arguments.iter().copied());
    let hide_one = |(argument, secret): (&str, Option<_>)| {
        let mut shown = argument.to_owned();
        if let Some(secret) = secrets::hull(secret.into_iter().chain(login(argument))) {
            shown.replace_range(secret, HIDDEN);
        }
        shown
    };
    arguments.into_iter().zip(found).map(hide_one).collect()
}

/// A line of a job's output, without the secrets of a command line or a URL.
pub fn hide_in_log(line: &str) -> String {
    let mut bytes = hide_in_command(line).unwrap_or_else(|| line.to_owned()).into_bytes();
    secrets::mask_urls(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Spark and the JVM both repeat a command line at the top of an executor's output.
fn hide_in_command(line: &str) -> Option<String> {
    if let Some(command) = line.strip_prefix("Spark Executor Command: \"") {
        let arguments = hide(command.strip_suffix('"').unwrap_or(command).split("\" \""));
        return Some(format!("Spark Executor Command: \"{}\"", arguments.join("\" \"")));
    }
    let (name, options) = line.split_once("_OPTIONS: ").filter(|(name, _)| name.contains("Picked up "))?;
    // As one argument, since a quoted value may hold spaces.
    Some(format!("{name}_OPTIONS: {}", hide([options]).concat()))
}

/// Where the `user:password` of `scheme://user:password@host`, or Oracle's `thin:user/password@host`, stands. In an
/// argument, unlike a log, that may have spaces and quotes in it.
fn login(argument: &str) -> Option<std::ops::Range<usize>> {
    let end = argument.rfind('@')?;
    [("://", ':'), (":thin:", '/')].into_iter().find_map(|(opening, separator)| {
        let start = argument[..end].find(opening)? + opening.len();
        argument[start..end].contains(separator).then_some(start..end)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidepool_testkit::seeded;

    use super::*;

    #[test]
    fn ordinary_arguments_are_left_alone() {
        let line =
            ["java", "-Xmx1g", "-Dspark.driver.port=7078", "spark://CoarseGrainedScheduler@10.0.0.1:7078"];
        assert_eq!(hide(line), line);
    }

    #[test]
    fn the_name_stays_and_the_value_goes() {
        assert_eq!(
            hide(["-Dspark.authenticate.secret=abc", "--token", "abc", "--cores", "s3a://id:abc@bucket/x"]),
            [
                "-Dspark.authenticate.secret=<hidden>",
                "--token",
                "<hidden>",
                "--cores",
                "s3a://<hidden>@bucket/x"
            ]
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_secret_survives_in_no_form_of_argument(
            secret in "ZQ(key|[ -!#-~é]){0,12}ZQ",
            form in prop::sample::select(vec![
                "-Dspark.ssl.keyStorePassword={}",
                "--conf\0spark.hadoop.fs.s3a.access.key={}",
                "--conf\0spark.executor.extraJavaOptions=-Xss1m -Ddb.PASSWORD={} -Da=b",
                "--api-token\0{}",
                "--token\0--password\0{}",
                "jdbc:postgresql://db/etl?user=etl&password={}",
                "jdbc:oracle:thin:etl/{}@db:1521",
                "https://etl:{}@example.com/a.jar",
                "https://etl:{}@example.com/a.jar?token={}",
                "{\"secret\": \"{}\"}",
            ]),
        ) {
            let line = form.replace("{}", &secret);
            let hidden = hide(line.split('\0')).concat();
            prop_assert!(!hidden.contains("ZQ"), "{hidden}");
            let logged = format!("Spark Executor Command: \"{}\"", line.replace('\0', "\" \""));
            prop_assert!(!hide_in_log(&logged).contains("ZQ"));
            let logged = format!("Picked up JAVA_TOOL_OPTIONS: {}", line.replace('\0', " "));
            prop_assert!(!hide_in_log(&logged).contains("ZQ"));
        }
    }
}
