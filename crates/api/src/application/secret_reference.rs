//! `${secret:KEY}`, which stands for a value in an Application's `files.secret`.

const OPENING: &str = "${secret:";

pub fn to(key: &str) -> String {
    format!("{OPENING}{key}}}")
}

pub fn is_in(text: &str) -> bool {
    first(text).is_some()
}

/// The key, if `text` is one reference and nothing else.
pub fn whole(text: &str) -> Option<&str> {
    first(text).filter(|(before, _, after)| before.is_empty() && after.is_empty()).map(|(_, key, _)| key)
}

/// `text` for a container's argument, where Kubernetes puts a variable's value in place of `$(NAME)`, and
/// reads `$$` as `$`. `variable` names one that has the value of a key. Without a Secret, a reference is only text.
pub fn for_kubelet(mut text: &str, has_secret: bool, mut variable: impl FnMut(&str) -> String) -> String {
    let mut written = String::new();
    while let Some((before, key, after)) = first(text).filter(|_| has_secret) {
        written += &format!("{}$({})", before.replace('$', "$$"), variable(key));
        text = after;
    }
    written + &text.replace('$', "$$")
}

/// What comes before the first reference, its key, and what follows it.
fn first(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once(OPENING)?;
    let (key, after) = rest.split_once('}')?;
    Some((before, key, after))
}
