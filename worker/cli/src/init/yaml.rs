//! YAML written by hand, because a serializer writes no comments.

pub fn entry(key: &str, value: &str) -> String {
    format!("    - {key}: {}\n", scalar(value))
}

pub fn field(key: &str, value: &Option<String>) -> String {
    value.as_ref().map(|value| format!("{key}: {}\n", scalar(value))).unwrap_or_default()
}

/// A YAML string on one line, and so safe in a comment too. It is bare only where no YAML reads it as another type.
pub fn scalar(text: &str) -> String {
    let bare = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.ends_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@?=&%".contains(c))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
            .contains(&&*text.to_ascii_lowercase());
    if bare { text.to_owned() } else { quoted(text) }
}

pub fn quoted(text: &str) -> String {
    let needs_escape = |c: char| {
        c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(needs_escape) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escape = |c| {
        if needs_escape(c) || matches!(c, '"' | '\\') { format!("\\u{:04x}", c as u32) } else { c.into() }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
