//! The method that a user asks about, and the classes that they may have meant.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `a.B.m`. It goes into JFR's settings, so it holds nothing but Java identifiers, and `*` in the name.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Method {
    pub class: String,
    pub name: String,
}

impl FromStr for Method {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.replacen("::", ".", 1).replacen('#', ".", 1);
        let is_identifier =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_$".contains(c));
        match text.rsplit_once('.') {
            Some((class, _)) if class.contains('*') => {
                Err("that would match too much: name one class in full, and keep * for the method")
            }
            Some((class, name))
                if text.len() <= 300
                    && name.matches('*').count() <= 3
                    && class.split('.').chain([&*name.replace('*', "_")]).all(is_identifier) =>
            {
                Ok(Self { class: class.into(), name: name.into() })
            }
            _ => {
                Err("write it as package.Class.method, with no parameters; the method may have up to three *")
            }
        }
    }
}

impl TryFrom<String> for Method {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Method> for String {
    fn from(method: Method) -> Self {
        method.to_string()
    }
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.class, self.name)
    }
}

impl Method {
    /// Scala puts the methods of `object B` in `B$`, and leaves in `B` forwarders that Scala code never calls.
    pub fn classes(&self) -> [String; 2] {
        let plain = self.class.strip_suffix('$').unwrap_or(&self.class);
        [plain.to_owned(), format!("{plain}$")]
    }

    pub fn filter(&self) -> String {
        self.classes().map(|class| format!("{class}::{}", self.name)).join(";")
    }

    /// The loaded classes that are most like the one asked for: misspelt, or in another package.
    pub fn near(&self, loaded: &BTreeSet<&str>) -> Vec<String> {
        let simple = |class: &str| {
            class.trim_end_matches('$').rsplit(['.', '$']).next().unwrap_or_default().to_lowercase()
        };
        let wanted = simple(&self.class);
        let allowed = (wanted.len() / 4).max(1);
        let is_near = |name: String| {
            name.len().abs_diff(wanted.len()) <= allowed && strsim::osa_distance(&name, &wanted) <= allowed
        };
        let mut near: Vec<_> =
            loaded.iter().filter(|class| class.len() <= 300 && is_near(simple(class))).take(1000).collect();
        near.sort_by_cached_key(|class| strsim::osa_distance(class, &self.class));
        near.into_iter().take(5).map(|class| (*class).to_owned()).collect()
    }
}

/// The classes in the output of `VM.class_hierarchy`, whose lines read `|  |--a.B/loader`.
pub fn loaded_classes(hierarchy: &str) -> BTreeSet<&str> {
    hierarchy
        .lines()
        .filter_map(|line| Some(line.trim_start_matches(['|', ' ', '-']).split_once('/')?.0))
        .collect()
}

/// `(J[Ljava/lang/String;)V` as `(long, String[])`, which tells overloads apart.
pub fn parameters(descriptor: &str) -> String {
    let mut rest = descriptor.trim_start_matches('(').split(')').next().unwrap_or_default().chars();
    let (mut types, mut brackets) = (Vec::new(), String::new());
    while let Some(code) = rest.next() {
        let name = match code {
            '[' => {
                brackets += "[]";
                continue;
            }
            'L' => {
                let class: String = rest.by_ref().take_while(|c| *c != ';').collect();
                class.rsplit('/').next().unwrap_or_default().to_owned()
            }
            'Z' => "boolean".into(),
            'B' => "byte".into(),
            'C' => "char".into(),
            'S' => "short".into(),
            'I' => "int".into(),
            'J' => "long".into(),
            'F' => "float".into(),
            'D' => "double".into(),
            _ => "?".into(),
        };
        types.push(name + &std::mem::take(&mut brackets));
    }
    format!("({})", types.join(", "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::agent::testing::seeded;

    #[test]
    fn both_of_scalas_classes_are_tried_whichever_is_named() {
        for text in ["a.B.m", "a.B$.m", "a.B::m", "a.B#m"] {
            assert_eq!(text.parse::<Method>().unwrap().filter(), "a.B::m;a.B$::m");
        }
    }

    #[test]
    fn near_names_are_misspellings_and_other_packages() {
        let loaded = loaded_classes(
            "java.lang.Object/null\n|--etl.Parser$/0x1\n|  |--etl.Jobs$Parser/0x1\n|--etl.Writer/0x1\n|--x.y.Parser/null (intf)\n",
        );
        let near = |text: &str| text.parse::<Method>().unwrap().near(&loaded);
        assert_eq!(near("etl.Pasrer.parse"), ["etl.Parser$", "x.y.Parser", "etl.Jobs$Parser"]);
        assert_eq!(near("Writer.write"), ["etl.Writer"]);
        assert_eq!(near("etl.Nothing.m"), [""; 0]);
    }

    #[test]
    fn descriptors_read_as_java() {
        assert_eq!(parameters("(J[[Ljava/lang/String;Z)V"), "(long, String[][], boolean)");
        assert_eq!(parameters("()J"), "()");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_method_adds_nothing_to_the_recorders_settings(text in "[aB$]{1,3}[.#;:<&* \n\"]{1,2}[aB$.;]{0,3}") {
            if let Ok(method) = text.parse::<Method>() {
                let filter = method.filter();
                prop_assert_eq!(filter.matches(';').count(), 1);
                prop_assert!(!filter.contains(['<', '&', ' ', '\n', '"']));
                prop_assert_eq!(method.to_string().parse(), Ok(method));
            }
        }
    }
}
