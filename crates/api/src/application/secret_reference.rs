//! `${secret:KEY}`, which stands for a value in an Application's `files.secret`.

const OPENING: &str = "${secret:";

#[derive(Debug, PartialEq)]
pub enum Part<'a> {
    Text(&'a str),
    /// A key of the Secret.
    Reference(&'a str),
}

pub fn to(key: &str) -> String {
    format!("{OPENING}{key}}}")
}

pub fn parts(mut text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once(OPENING)
        && let Some((key, after)) = rest.split_once('}')
    {
        parts.extend([Part::Text(before), Part::Reference(key)]);
        text = after;
    }
    parts.push(Part::Text(text));
    parts
}

pub fn is_in(text: &str) -> bool {
    parts(text).len() > 1
}
