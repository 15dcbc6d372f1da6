//! What Spark is told to hide on its pages, in event logs, and in the commands that a worker logs.

pub const SETTING: &str = "spark.redaction.regex";

/// Spark hides a value if this is found in it or in its name. It does so in some results of SQL too, such as a table's
/// properties, so a common word such as `key` counts only where a secret would have it.
pub const PATTERN: &str = concat!(
    "(?is:",
    // A driver's pod, by whose name the operator knows the driver, whatever its Application is called.
    r"^(?![a-z0-9-]+-(\d+|connect)$).*(",
    "secret|passw|passphrase|pwd|token|credential|jaas|authorization|connectionstring",
    "|(api|access|account|private|encryption)[._-]?key",
    // In the name of a setting or of a system property.
    r"|((^|[._-])(pass|sig|signature|sas)|(?-i:Pass|_KEY))\d*([._-]|$)|^spark\..*[._-]key\d*([._-]|$)|\.key$",
    // Before a value, in options or in a URL.
    r"|([?&;,.]|-D)(pass|key|sig|signature|sas)=",
    // The login of a URL.
    r"|://[^/@\s]*:[^@\s,]*@|https?://[^/@\s]+@|:thin:[^@]+@",
    // The whole command line.
    r"|^sun\.java\.command$",
    "))",
);

/// A pattern that also takes any name with a word that ends in `key` or `pass` for a secret's. It is for Java options, whose names are the user's.
pub fn with_any_key(pattern: &str) -> String {
    format!(r"(?i:^(?![a-z0-9-]+-(\d+|connect)$)[\w.-]*(key|pass)\d*([._-]|$))|{pattern}")
}

/// A pattern that also matches the setting `name`.
pub fn with_name(pattern: &str, name: &str) -> String {
    format!(r"^\Q{name}\E$|{pattern}")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use tidepool_common::secrets::is_secret_name;

    use super::*;

    /// Python reads this pattern as Java does.
    fn hides(pattern: &str, text: &str) -> bool {
        let program = "import re, sys; print(bool(re.search(sys.argv[1], sys.argv[2])))";
        let output =
            Command::new("python3").args(["-I", "-S", "-c", program, pattern, text]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout == b"True\n"
    }

    fn is_hidden(text: &str) -> bool {
        hides(PATTERN, text)
    }

    #[test]
    fn among_java_options_any_key_is_hidden() {
        let pattern = with_any_key(PATTERN);
        for (name, expected) in [
            ("key", true),
            ("signing_key", true),
            ("db.signingKey", true),
            ("db_pass", true),
            ("my-key-job-1", false),
        ] {
            assert_eq!(hides(&pattern, name), expected, "{name}");
        }
    }

    #[test]
    fn spark_hides_what_submit_takes_for_a_secret_and_no_ordinary_property() {
        for name in [
            "spark.app.api-key",
            "spark.app.db-pass",
            "spark.app.dbPass",
            "spark.executorEnv.DB_PWD2",
            "spark.hadoop.fs.azure.sas.lake.example.net",
            "spark.sql.catalog.a.s3.access-key-id",
            "db.key",
            "db_pass",
            "dbPass",
            "SIGNING_KEY",
        ] {
            assert!(is_secret_name(name) && is_hidden(name), "{name}");
        }
        for value in ["-Xss1m -Dkey=a", "postgresql://etl:a@db", "https://lake/a?sv=1&sig=a"] {
            assert!(is_hidden(value), "{value}");
        }
        for text in
            ["primaryKey", "customer_key", "key", "/data/key=1", "secret-report-1a2b3-1", "spark://a@b:1"]
        {
            assert!(!is_hidden(text), "{text}");
        }
    }
}
