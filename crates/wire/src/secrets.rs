//! Hiding secrets in the command lines that are shown.

use std::ops::Range;

use tidepool_common::secrets;

const HIDDEN: &str = "<hidden>";
/// To hide too much costs nothing here. So beside what `submit` would take for a secret, these count in any part of a name.
const SUSPECT: [&str; 6] = ["secret", "pass", "pwd", "token", "credential", "key"];

pub fn hide<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let arguments = Vec::from_iter(arguments);
    let mut shown = Vec::new();
    let mut previous = "";
    for (argument, known) in arguments.iter().zip(secrets::in_arguments(arguments.iter().copied())) {
        let mut text = argument.to_string();
        if let Some(secret) =
            secrets::hull([known, suspect(previous, argument), login(argument)].into_iter().flatten())
        {
            text.replace_range(secret, HIDDEN);
        }
        shown.push(text);
        previous = argument;
    }
    shown
}

/// The value that follows a suspect name, in this argument or as an option's.
fn suspect(previous: &str, argument: &str) -> Option<Range<usize>> {
    let name_in = |text: &str| {
        let lower = text.to_ascii_lowercase();
        SUSPECT.iter().filter_map(|word| lower.find(word)).min()
    };
    let value_in = |text: &str, name: usize| Some(name + text[name..].find(['=', ':', ' '])? + 1);
    if previous.starts_with('-') && name_in(previous).is_some_and(|name| value_in(previous, name).is_none()) {
        return Some(0..argument.len());
    }
    Some(value_in(argument, name_in(argument)?)?..argument.len())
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
fn login(argument: &str) -> Option<Range<usize>> {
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
                "--keyMaterial\0{}",
                "-Dsig={}",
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
