//! Hiding secrets in command lines. When in doubt, it hides too much.

const HIDDEN: &str = "<hidden>";
const TELLING: [&str; 9] =
    ["secret", "pass", "pwd", "token", "credential", "key", "sig=", "authorization", "jaas"];

pub fn hide<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut value_follows = false;
    let hide_one = |argument: &str| {
        let is_value = std::mem::take(&mut value_follows);
        let lower = argument.to_ascii_lowercase();
        let name = TELLING.iter().filter_map(|word| lower.find(word)).min();
        let value = name.and_then(|name| Some(name + argument[name..].find(['=', ':', ' '])? + 1));
        value_follows = name.is_some() && value.is_none() && argument.starts_with('-');
        match (value, login(argument)) {
            _ if is_value => HIDDEN.to_owned(),
            (Some(value), login) => {
                format!("{}{HIDDEN}", &argument[..login.map_or(value, |login| login.start.min(value))])
            }
            (None, Some(login)) => format!("{}{HIDDEN}{}", &argument[..login.start], &argument[login.end..]),
            (None, None) => argument.to_owned(),
        }
    };
    arguments.into_iter().map(hide_one).collect()
}

/// A line of a job's output, without the secrets of a command line or a URL.
pub fn hide_in_log(line: &str) -> String {
    let mut bytes = hide_in_command(line).unwrap_or_else(|| line.to_owned()).into_bytes();
    tidepool_common::secrets::mask_urls(&mut bytes);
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

/// Where the `user:password` of `scheme://user:password@host`, or Oracle's `thin:user/password@host`, stands.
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
