//! What one line of output is, judged by itself. Nothing here knows what a log's own lines look like.

const TRACEBACK: &str = "Traceback (most recent call last):";

/// How Spark, the JVM, Python and the guard's hook begin a line that reports their end without a stack.
const FATAL_LINES: &[&str] = &[
    "Error: Failed to load class",
    "Error: Failed to get main class",
    "Error: Failed to fetch the job's Python packages",
    "Error: No main class set",
    "Error: Could not find or load main class",
    "Error occurred during initialization of VM",
    "Invalid maximum heap size",
    "Unrecognized VM option",
    "Unrecognized option:",
    "Terminating due to java.lang.OutOfMemoryError",
    "# A fatal error has been detected by the Java Runtime",
    "Fatal Python error:",
    "SystemExit: ",
];

/// Python shows a program that it cannot compile without a traceback.
const COMPILE_ERRORS: &[&str] = &["SyntaxError: ", "IndentationError: ", "TabError: "];

/// What comes before an exception's class and its message in Spark's JSON, in ECS and in Logstash's.
const JSON_KEYS: &[(&str, &str)] = &[
    (r#""exception":{"class":"#, r#""msg":"#),
    (r#""error.type":"#, r#""error.message":"#),
    (r#""exception_class":"#, r#""exception_message":"#),
];

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    /// It is empty or indented, and no frame of a Java stack.
    Filler,
    JavaFrame,
    /// The exception that ended Java's `main`, or one of [`FATAL_LINES`] or [`COMPILE_ERRORS`].
    Fatal(&'a str),
    /// The start of a Python traceback, with whatever came before it on the line.
    Traceback {
        prefix: &'a str,
    },
    CausedBy(&'a str),
    /// How Py4J shows the Java exception behind its own.
    FromJava(&'a str),
    /// The exception of a log record in JSON.
    Json(String),
    Text(&'a str),
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Self {
        let line = line.trim_end();
        if line.is_empty() || line.starts_with([' ', '\t']) {
            return Self::parse_indented(line.trim_start());
        }
        if let Some(prefix) = line.strip_suffix(TRACEBACK) {
            Self::Traceback { prefix }
        } else if let Some(exception) = line.strip_prefix("Exception in thread \"main\" ") {
            Self::Fatal(exception)
        } else if FATAL_LINES.iter().chain(COMPILE_ERRORS).any(|start| line.starts_with(start)) {
            Self::Fatal(line)
        } else if let Some(cause) = line.strip_prefix("Caused by: ") {
            Self::CausedBy(cause)
        } else if let Some(exception) = line.strip_prefix(": ") {
            Self::FromJava(exception)
        } else if line.starts_with("{\"") {
            json_exception(line).map_or(Self::Filler, Self::Json)
        } else if line == "Driver stacktrace:" {
            Self::Filler
        } else {
            Self::Text(line)
        }
    }

    fn parse_indented(text: &'a str) -> Self {
        match text.strip_prefix("| ") {
            // Python draws a box around the members of an ExceptionGroup.
            Some(boxed) if !boxed.starts_with(' ') => Self::parse(boxed),
            _ if text.starts_with("at ") && text.contains('(') => Self::JavaFrame,
            _ => Self::Filler,
        }
    }
}

/// Whether it is a name, alone or before a colon, as is the line that ends a traceback.
pub fn is_python_exception(line: &str) -> bool {
    let class = line.split(':').next().unwrap_or_default();
    class.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && class.chars().all(|letter| letter.is_alphanumeric() || "_.<>".contains(letter))
}

/// The line from where it names a Java exception. A log's pattern may put anything before that.
pub fn java_exception(line: &str) -> Option<&str> {
    let mut start = 0;
    for word in line.split(' ') {
        let class = word.strip_suffix(':').unwrap_or(word);
        let has_usual_name = class.ends_with("Exception") || class.ends_with("Error");
        if (start == 0 || has_usual_name) && is_java_class(class) {
            return Some(&line[start..]);
        }
        start += word.len() + 1;
    }
    None
}

fn is_java_class(word: &str) -> bool {
    let Some((package, name)) = word.rsplit_once('.') else { return false };
    package.starts_with(char::is_lowercase)
        && name.starts_with(char::is_uppercase)
        && word.chars().all(|letter| letter.is_alphanumeric() || "_.$".contains(letter))
}

/// A record with a deep stack is longer than what is kept of a line, so it cannot be parsed as a whole.
fn json_exception(record: &str) -> Option<String> {
    JSON_KEYS.iter().find_map(|(class_key, message_key)| {
        let (_, rest) = record.split_once(class_key)?;
        let class = first_string(rest)?;
        let message = rest.split_once(message_key).and_then(|(_, rest)| first_string(rest));
        Some(match message {
            Some(message) => format!("{class}: {message}"),
            None => class,
        })
    })
}

fn first_string(json: &str) -> Option<String> {
    serde_json::Deserializer::from_str(json).into_iter().next()?.ok()
}
