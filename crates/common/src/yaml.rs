//! YAML in and out. The only module that knows which libraries do it.

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Every document in `text` that is not empty.
pub fn documents(text: &str) -> Result<Vec<serde_json::Value>, Error> {
    serde_yaml::Deserializer::from_str(text.trim_start_matches('\u{feff}'))
        .map(|document| serde_json::Value::deserialize(document).map_err(|error| Error(error.to_string())))
        .filter(|document| !matches!(document, Ok(serde_json::Value::Null)))
        .collect()
}

/// It reads the same as YAML 1.2 and as YAML 1.1, which kubectl and Helm use, and where `no` and `1_000` are no strings.
pub fn to_string(value: &impl Serialize) -> Result<String, Error> {
    // A long string stays on one line, where `grep` finds it.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).map_err(|error| Error(error.to_string()))
}

/// A file's text, which is written line for line unless it has a character that only quotes can hold.
pub struct Text<'a>(pub &'a str);

impl Serialize for Text<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let needs_escape = |c: char| {
            (c.is_control() && !"\n\t".contains(c))
                || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        };
        let starts_with_a_word = self.0.trim_start_matches('\n').starts_with(|c: char| !c.is_whitespace());
        if self.0.contains('\n') && starts_with_a_word && !self.0.contains(needs_escape) {
            serde_saphyr::LitStr(self.0).serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(tidepool_testkit::seeded())]

        #[test]
        fn a_text_is_read_back_as_it_was(text in "(\n|\n| |\t|a|é|#|: |---|\\.\\.\\.|'|\"){0,12}(\r\n|\u{feff}|\u{85})?") {
            let written = to_string(&BTreeMap::from([("a", BTreeMap::from([("b", Text(&text)), ("c", Text("d"))]))])).unwrap();
            prop_assert_eq!(&documents(&written).unwrap()[0]["a"]["b"], &text, "{}", written);
        }
    }
}
