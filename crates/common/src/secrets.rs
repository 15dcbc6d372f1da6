//! Finds what looks like a secret in a setting, an argument or a URL.

use std::ops::Range;

use memchr::memmem;

/// A name is a secret's if it has one of these anywhere, whatever stands between its words.
const STEMS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "secret",
    "credential",
    "jaas",
    "authorization",
    "apikey",
    "accesskey",
    "accountkey",
    "privatekey",
    "connectionstring",
];
/// Or if one of its words ends like this, as `signingKey` does.
const ENDINGS: &[&str] = &["pass", "pwd", "key", "token"];
/// Or is one of these.
const WORDS: &[&str] = &["sig", "signature", "sas", "tokens", "tokenvalue"];
/// These words only end so.
const ORDINARY: &[&str] = &[
    "bypass",
    "compass",
    "foreignkey",
    "partitionkey",
    "sortkey",
    "groupkey",
    "joinkey",
    "mergekey",
    "recordkey",
    "rowkey",
];
/// A name that ends like this says where a secret is or how it is used, as `aws.credentials.provider` does.
const ABOUT_SECRETS: &[&str] = &[
    "provider",
    "providers",
    "file",
    "path",
    "dir",
    "enabled",
    "type",
    "endpoint",
    "class",
    "regex",
    "interval",
    "impl",
    "name",
];

pub fn is_secret_name(name: &str) -> bool {
    let name = name.strip_prefix("-D").unwrap_or(name).to_ascii_lowercase();
    let words = || name.split(|c: char| !c.is_ascii_alphanumeric());
    let is_telling = |word: &str| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        WORDS.contains(&word)
            || ENDINGS.iter().any(|ending| word.ends_with(ending)) && !ORDINARY.contains(&word)
    };
    let joined: String = words().collect();
    (STEMS.iter().any(|stem| joined.contains(stem)) || words().any(is_telling))
        && !ABOUT_SECRETS.iter().any(|ending| name.ends_with(ending))
}

/// Where the secret is in the value of a setting, a variable or an option.
pub fn in_value(name: &str, value: &str) -> Option<Range<usize>> {
    if is_secret_name(name) && could_be_secret(value) { Some(0..value.len()) } else { in_text(value) }
}

/// The same for each argument of a program. One may be the value of the option before it.
pub fn in_arguments<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<Option<Range<usize>>> {
    let mut option = "";
    let find = |argument: &'a str| {
        let secret = in_value(option, argument);
        option = if argument.starts_with('-') && !argument.contains('=') { argument } else { "" };
        secret
    };
    arguments.into_iter().map(find).collect()
}

/// From the start of the first secret in `text` to the end of the last. A value may have any character in it, so one
/// that follows a telling name reaches to the end of the text.
pub fn in_text(text: &str) -> Option<Range<usize>> {
    let assigned = assigned_at(text).map(|start| start..text.len());
    hull(assigned.into_iter().chain(in_urls(text.as_bytes())))
}

/// The same for the address of a file, in whose path a name such as `key=1` is only a folder's.
pub fn in_address(address: &str) -> Option<Range<usize>> {
    hull(in_urls(address.as_bytes()).into_iter())
}

/// The logins and the signatures of URLs, which Spark logs as it fetches them, and exceptions quote.
pub fn in_urls(text: &[u8]) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    for url in words_after("://", text) {
        secrets.extend(login(text, url.clone()));
        let parameters = text[url.clone()].iter().position(|byte| b"?;,".contains(byte));
        let parameters = parameters.map_or(url.end, |at| url.start + at);
        let assigned = str::from_utf8(&text[parameters..url.end]).ok().and_then(assigned_at);
        secrets.extend(assigned.map(|start| parameters + start..url.end));
    }
    // Oracle's is `jdbc:oracle:thin:user/password@host`.
    for rest in words_after(":thin:", text) {
        let login =
            text[rest.clone()].iter().rposition(|byte| *byte == b'@').map(|at| rest.start..rest.start + at);
        secrets.extend(login.filter(|login| text[login.clone()].contains(&b'/')));
    }
    secrets
}

/// The secrets in the line with which a JVM repeats `JAVA_TOOL_OPTIONS` and its like.
pub fn in_java_options(text: &[u8]) -> Vec<Range<usize>> {
    let in_line = |start: usize| {
        let line = text[start..].split(|byte| *byte == b'\n').next()?;
        let secret = in_text(str::from_utf8(line).ok()?)?;
        Some(start + secret.start..start + secret.end)
    };
    memmem::find(text, b"_OPTIONS: ")
        .map_or(Vec::new(), |_| memmem::find_iter(text, "Picked up ").filter_map(in_line).collect())
}

/// Writes stars over the secrets of URLs. No offset changes.
pub fn mask_urls(text: &mut [u8]) {
    for secret in in_urls(text) {
        text[secret].fill(b'*');
    }
}

/// The least range that has all of these.
pub fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Option<Range<usize>> {
    ranges.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
}

/// `${…}` only refers to a secret.
fn could_be_secret(value: &str) -> bool {
    let value = value.trim_start_matches([' ', '"', '\'']);
    !["", "true", "false"].contains(&value) && !value.starts_with("${")
}

/// Where the value begins in the first `password=…`, `--password …`, `"password":…` or `Authorization: …`.
fn assigned_at(text: &str) -> Option<usize> {
    let mut signs = text.match_indices(['=', ':', ' ']);
    signs.find_map(|(at, sign)| {
        let (before, value) = (&text[..at], &text[at + 1..]);
        let quoted = before.strip_suffix(['"', '\'']);
        let before = if sign != ":" || value.starts_with(' ') { quoted.unwrap_or(before) } else { quoted? };
        let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).next()?;
        let assigns = sign != " " || name.starts_with("--");
        (assigns && is_secret_name(name) && could_be_secret(value)).then_some(at + 1)
    })
}

/// What follows each `opening`, as far as a URL could reach.
fn words_after<'a>(opening: &'a str, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    memmem::find_iter(text, opening).map(move |at| {
        let start = at + opening.len();
        let is_end = |at: &usize| {
            let byte = text[*at];
            byte.is_ascii_whitespace()
                || b"\"<\\".contains(&byte)
                || text[*at..].starts_with(opening.as_bytes())
        };
        start..(start..text.len()).find(is_end).unwrap_or(text.len())
    })
}

/// The `user:password` before the `@`. Over HTTP a name alone is a token, and elsewhere it is a container or an endpoint.
fn login(text: &[u8], url: Range<usize>) -> Option<Range<usize>> {
    let end = url.start + text[url.clone()].iter().rposition(|byte| *byte == b'@')?;
    let login = str::from_utf8(&text[url.start..end]).ok()?;
    let (before_slash, has_slash) =
        login.split_once('/').map_or((login, false), |(before, _)| (before, true));
    let is_secret = match before_slash.split_once(':') {
        // An S3 key may have a slash in it, but after a port the `@` is part of a path.
        Some((_, password)) => !(has_slash && password.bytes().all(|byte| byte.is_ascii_digit())),
        None => {
            !has_slash && [&b"http://"[..], b"https://"].iter().any(|http| text[..url.start].ends_with(http))
        }
    };
    (is_secret && !login.contains("${")).then_some(url.start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_by_its_name_or_by_its_place() {
        for (name, value, secret) in [
            ("spark.hadoop.fs.s3a.secret.key", "abc", "abc"),
            ("spark.hadoop.fs.azure.account.key.lake.dfs.core.windows.net", "abc", "abc"),
            ("spark.ssl.trustStorePassword", "a b", "a b"),
            ("spark.executorEnv.DB_PWD", "abc", "abc"),
            ("--api-token", "abc", "abc"),
            ("--dbPass", "abc", "abc"),
            ("-storepass", "abc", "abc"),
            ("--passwordBase64", "abc", "abc"),
            ("--api-keys", "abc", "abc"),
            ("spark.cosmos.primaryKey", "abc", "abc"),
            ("spark.job.command", "load --token abc", "abc"),
            ("", "-Ddb.signingKey=abc", "abc"),
            ("DB_PASSWORD2", "abc", "abc"),
            ("--header", "Authorization: Bearer abc", " Bearer abc"),
            ("spark.driver.extraJavaOptions", "-Xss1m -Dpwd=a b -Da=c", "a b -Da=c"),
            ("", "jdbc:postgresql://db/etl?user=etl&password=abc", "abc"),
            ("", "postgresql://etl:a@b@db:5432/etl", "etl:a@b"),
            ("", "s3a://id:a/b@bucket/a.py", "id:a/b"),
            ("", "https://abc@example.com/a.py", "abc"),
            ("", "https://a:b@one/a.jar,https://c:d@two/b.jar", "a:b@one/a.jar,https://c:d"),
            ("", "https://lake.example.com/a.jar?sv=1&sig=abc", "abc"),
            ("", "jdbc:oracle:thin:etl/abc@db:1521", "etl/abc"),
            ("", r#"{"user": "etl", "password": "abc"}"#, r#" "abc"}"#),
        ] {
            assert_eq!(in_value(name, value).map(|range| &value[range]), Some(secret), "{name}={value}");
        }
    }

    #[test]
    fn ordinary_settings_have_none() {
        for (name, value) in [
            ("spark.shuffle.sort.bypassMergeThreshold", "200"),
            ("spark.hadoop.fs.s3a.aws.credentials.provider", "org.Theirs"),
            ("spark.security.credentials.hive", "false"),
            ("spark.hadoop.fs.s3a.secret.key", "${env.KEY}"),
            ("spark.jars", "https://${secret:login}@example.com/a.jar"),
            ("--tokenizer", "bert"),
            ("spark.sql.mapKeyDedupPolicy", "LAST_WIN"),
            ("spark.app.name", "the password report"),
            ("--partitionKey", "day"),
            ("", "abfss://container@lake.dfs.core.windows.net/a"),
            ("", "spark://CoarseGrainedScheduler@10.0.0.1:7100"),
            ("", "https://example.com:8443/@scope/a.jar"),
            ("", "/data/keys/day=2026-01-01T10:00"),
        ] {
            assert_eq!(in_value(name, value), None, "{name}={value}");
        }
    }

    #[test]
    fn only_the_secrets_of_urls_are_masked() {
        let mut text =
            br#"password=abc Fetching http://u:p@h/key=1/a.jar to {"https://h/b?a=1&sig=abc": 1}"#.to_vec();
        mask_urls(&mut text);
        let expected = r#"password=abc Fetching http://***@h/key=1/a.jar to {"https://h/b?a=1&sig=***": 1}"#;
        assert_eq!(String::from_utf8(text).unwrap(), expected);
        let mut text = b"jdbc:oracle:thin:u/p@db jdbc:teradata://h/USER=u,PASSWORD=p".to_vec();
        mask_urls(&mut text);
        assert_eq!(text, b"jdbc:oracle:thin:***@db jdbc:teradata://h/USER=u,PASSWORD=*");
        assert_eq!(in_address("s3a://lake/key=1/job.py"), None);
    }
}
