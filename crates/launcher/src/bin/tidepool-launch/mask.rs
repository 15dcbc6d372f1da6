//! Keeps the secrets that Spark and Java repeat out of a driver's log, which everyone with the `view` role can read.

use tidepool_common::secrets;
use tidepool_launcher::plan::variable::SECRET_PREFIX;

/// A shorter text may be part of another by chance.
const SHORTEST_PART: usize = 6;
const LONGEST_URL: usize = 8 << 10;

pub enum Mask {
    /// For the error stream, where Spark logs what it fetches, and Java the options that it has picked up.
    Log,
    /// For the output, which also has a Python program's errors. A URL there may be the job's result, so only these
    /// secrets are masked, which the job was given.
    Given(Vec<String>),
}

impl Mask {
    pub fn for_output() -> Self {
        let secrets = std::env::vars_os().filter_map(|(name, value)| {
            let (name, value) = (name.to_str()?, value.to_str()?);
            let is_whole = name.starts_with(SECRET_PREFIX);
            let secret = if is_whole { 0..value.len() } else { secrets::in_value(name, value)? };
            Some(value[secret].to_owned())
        });
        Self::Given(secrets.collect())
    }

    pub fn apply(&self, bytes: &mut [u8]) {
        let found = match self {
            Self::Log => [secrets::in_urls(bytes), secrets::in_java_options(bytes)].concat(),
            Self::Given(given) if given.is_empty() => Vec::new(),
            Self::Given(given) => {
                let mut found = secrets::in_urls(bytes);
                found.retain(|range| {
                    let text = String::from_utf8_lossy(&bytes[range.clone()]);
                    given.iter().any(|secret| is_part(secret, &text) || is_part(&text, secret))
                });
                found
            }
        };
        for secret in found {
            bytes[secret].fill(b'*');
        }
    }
}

fn is_part(part: &str, whole: &str) -> bool {
    part == whole || part.len() >= SHORTEST_PART && whole.contains(part)
}

/// How much of `bytes` can be judged without what follows. The rest may be the start of a URL.
pub fn complete_length(bytes: &[u8]) -> usize {
    let last_word = bytes.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
    let is_open = last_word.len() <= LONGEST_URL && last_word.contains(&b':');
    bytes.len() - if is_open { last_word.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_loses_every_secret_and_the_output_only_those_that_were_given() {
        let text = "Picked up JAVA_TOOL_OPTIONS: -Dpwd=abc\nNo driver for jdbc:a://db?password=abc\nhttps://b?sig=xyz\n";
        let given = |secret: &str| Mask::Given(vec![secret.into()]);
        for (mask, left) in
            [(Mask::Log, [0, 0]), (given("abc"), [1, 1]), (given("b"), [2, 1]), (given("vwxyz1"), [2, 1])]
        {
            let mut bytes = text.as_bytes().to_vec();
            mask.apply(&mut bytes);
            let masked = String::from_utf8(bytes).unwrap();
            assert_eq!(["abc", "xyz"].map(|secret| masked.matches(secret).count()), left, "{masked}");
        }
    }

    #[test]
    fn only_what_may_be_the_start_of_a_url_waits_for_more() {
        for (text, complete) in
            [("at jdbc:a://u:pa", "at "), ("at jdbc:a://u:p@b\n", "at jdbc:a://u:p@b\n"), ("50%", "50%")]
        {
            assert_eq!(&text[..complete_length(text.as_bytes())], complete);
        }
    }
}
