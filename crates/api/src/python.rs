//! Python packages: `spec.python` as users write it, a `requirements.txt`, and a script's inline metadata.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidepool_common::secrets;
use tidepool_common::text::printable;

use crate::field::Invalid;

/// They ride in a pod's annotations, where those of the Cluster and those of an Application must both fit.
const MOST_BYTES: usize = 96 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Python {
    /// Each is a line of a `requirements.txt`, such as `pandas==2.2.3`. uv installs them, with its own variables for
    /// a private index. They may take 96 KiB in all.
    #[serde(default)]
    pub requirements: Vec<String>,
}

/// None of them can be read as an option, as two lines, or as a password.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Requirements(Vec<String>);

impl Requirements {
    /// Those of `spec.python`.
    pub fn of(written: Option<&Python>) -> Result<Self, Invalid> {
        Self::check("spec.python.requirements", written.map_or(&[], |python| &python.requirements))
    }

    fn check(field: &str, lines: &[String]) -> Result<Self, Invalid> {
        if lines.iter().map(String::len).sum::<usize>() > MOST_BYTES {
            let problem =
                format!("may take {} KiB: leave out the hashes, or build an image", MOST_BYTES >> 10);
            return Err(Invalid::new(field, problem));
        }
        let mut checked = Vec::new();
        for (at, line) in lines.iter().map(|line| line.trim()).enumerate() {
            if let Some(problem) = problem(line) {
                return Err(Invalid::new(format!("{field}[{at}]"), problem));
            }
            checked.push(line.to_owned());
        }
        checked.sort();
        checked.dedup();
        Ok(Self(checked))
    }

    /// Reads a `requirements.txt`, which errors call `name`.
    pub fn from_file(name: &str, text: &str) -> Result<Self, Invalid> {
        let mut lines = Vec::new();
        let mut entry = String::new();
        for (number, line) in (1..).zip(text.lines().chain([""])) {
            entry += without_comment(line).trim_end();
            if entry.ends_with('\\') {
                entry.pop();
                continue;
            }
            let whole = Vec::from_iter(entry.split_whitespace()).join(" ");
            entry.clear();
            if whole.is_empty() {
                continue;
            }
            if let Some(problem) = problem(&whole) {
                return Err(Invalid::new(format!("{name}, line {number}"), problem));
            }
            lines.push(whole);
        }
        Self::check(name, &lines)
    }

    /// The `dependencies` of a script's inline metadata, as PEP 723 defines it. Most scripts have none.
    pub fn from_script(name: &str, script: &str) -> Result<Self, Invalid> {
        #[derive(Deserialize)]
        struct Metadata {
            #[serde(default)]
            dependencies: Vec<String>,
        }
        let lines = script.trim_start_matches('\u{feff}').lines().map(str::trim_end);
        let after_start = lines.skip_while(|line| *line != "# /// script").skip(1);
        let comment: Vec<_> = after_start.map_while(|line| line.strip_prefix('#')).collect();
        let Some(end) = comment.iter().position(|line| *line == " ///") else { return Ok(Self::default()) };
        let field = format!("the inline metadata of {name}");
        let metadata: Metadata = toml::from_str(&comment[..end].join("\n"))
            .map_err(|error| Invalid::new(&field, format!("is not valid TOML: {}", error.message())))?;
        Self::check(&format!("{field}: dependencies"), &metadata.dependencies)
    }

    /// Both lists as one. A package that this one names loses what the other says of it.
    pub fn over(&self, beneath: &Self) -> Self {
        let named: Vec<_> = self.0.iter().map(|line| package(line)).collect();
        let kept = beneath.0.iter().filter(|line| !named.contains(&package(line)));
        let mut lines: Vec<_> = self.0.iter().chain(kept).cloned().collect();
        lines.sort();
        Self(lines)
    }

    pub fn lines(&self) -> &[String] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn problem(line: &str) -> Option<String> {
    let first_word = printable(line.split([' ', '=']).next().unwrap_or_default(), 40);
    if secrets::in_address(line).is_some() {
        Some("has a password, which anyone who can read the spec would see: give uv its login in a variable from a Secret".into())
    } else if line.starts_with('-') {
        Some(format!(
            "{first_word} is an option, and no package: list each package itself, and name an index with the variable \
             UV_DEFAULT_INDEX in the Cluster's spec.podTemplate"
        ))
    } else if line.contains(|letter: char| letter.is_control()) || line.ends_with('\\') {
        Some("must be one line: give each package an entry of its own".into())
    } else if !line.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '/') {
        Some(
            "must begin with a package's name, a URL, or an absolute path that the Cluster's pods have"
                .into(),
        )
    } else {
        None
    }
}

/// A `#` inside a word is part of a URL.
fn without_comment(line: &str) -> &str {
    let is_comment = |at: &usize| *at == 0 || line[..*at].ends_with(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(is_comment).map_or(line, |at| &line[..at])
}

/// Its name in the form in which indexes compare names. A bare URL or path stands for itself.
fn package(line: &str) -> String {
    let end = line.find(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter));
    let (name, rest) = line.split_at(end.unwrap_or(line.len()));
    if rest.starts_with([':', '/', '+']) {
        return line.into();
    }
    Vec::from_iter(name.split(['-', '_', '.']).filter(|part| !part.is_empty())).join("-").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(lines: &[&str]) -> Result<Requirements, Invalid> {
        Requirements::of(Some(&Python { requirements: lines.iter().map(|line| line.to_string()).collect() }))
    }

    #[test]
    fn no_requirement_is_an_option_a_second_line_or_a_password() {
        for (line, advice) in [
            (" --index-url=https://example.com", "UV_DEFAULT_INDEX"),
            ("-e .", "is an option"),
            ("six\n--no-index", "one line"),
            ("six \\", "one line"),
            ("", "must begin"),
            ("./wheels/a.whl", "must begin"),
            ("a @ https://me:hunter2@example.com/a.whl", "has a password"),
            ("-i https://me:hunter2@example.com", "has a password"),
        ] {
            let refusal = of(&["six", line]).unwrap_err();
            assert_eq!(refusal.field, "spec.python.requirements[1]");
            assert!(refusal.problem.contains(advice) && !refusal.problem.contains("hunter2"), "{refusal}");
        }
        assert!(of(&[&"a".repeat(MOST_BYTES + 1)]).unwrap_err().problem.contains("96 KiB"));
    }

    #[test]
    fn a_jobs_requirement_replaces_the_clusters_for_that_package_only() {
        let clusters =
            of(&["Scikit_Learn==1.4", "pandas[parquet]>=2", "pandas-stubs", "https://example.com/a.whl"]);
        let jobs = of(&["scikit-learn<1", "pandas ; python_version > '3'", "https://example.com/b.whl"]);
        assert_eq!(
            jobs.unwrap().over(&clusters.unwrap()).lines().join("|"),
            "https://example.com/a.whl|https://example.com/b.whl|pandas ; python_version > '3'|pandas-stubs|scikit-learn<1"
        );
    }

    #[test]
    fn a_file_is_read_as_pip_reads_it() {
        let text = "# compiled\r\nsix==1.16 \\\r\n    --hash=sha256:ab\r\n    # via x\r\n\r\na @ https://example.com/a.zip#b=c # ours\nz \\";
        let read = Requirements::from_file("r.txt", text).unwrap();
        assert_eq!(read.lines(), ["a @ https://example.com/a.zip#b=c", "six==1.16 --hash=sha256:ab", "z"]);
        assert_eq!(Requirements::from_file("r.txt", "six\n-r base.txt").unwrap_err().field, "r.txt, line 2");
    }

    #[test]
    fn only_a_closed_block_of_the_kind_script_counts() {
        let read = |script| Requirements::from_script("a.py", script).map(|read| read.lines().join("|"));
        let block = "\u{feff}# /// script\r\n# requires-python = '>=3'\r\n#\r\n# dependencies = [\r\n#   'b', 'a<2',\r\n# ]\r\n# ///\r\n";
        assert_eq!(read(block).unwrap(), "a<2|b");
        assert_eq!(read("# /// script\n# dependencies = ['a']\nprint()\n# ///").unwrap(), "");
        assert_eq!(read("# /// other\n# dependencies = ['a']\n# ///").unwrap(), "");
        assert!(read("# /// script\n# dependencies = [a]\n# ///").unwrap_err().problem.contains("TOML"));
        assert!(read("# /// script\n# dependencies = ['-e .']\n# ///").is_err());
    }
}
