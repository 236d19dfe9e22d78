//! What is a letter, and of which case, to each of PostgreSQL's collation providers.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

static DIGIT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\p{Nd}").ok());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Letters {
    Ascii,
    Libc,
    /// `pg_c_utf8`.
    Builtin,
    /// `pg_unicode_fast`.
    BuiltinFull,
    Icu,
}

impl Letters {
    /// Whether a change of case looks at more than one character, or gives more: ß becomes SS.
    pub fn is_full(self) -> bool {
        matches!(self, Self::BuiltinFull | Self::Icu)
    }

    pub fn upper(self, text: &str) -> String {
        if self.is_full() { text.to_uppercase() } else { text.chars().map(|c| self.upper_of(c)).collect() }
    }

    pub fn lower(self, text: &str) -> String {
        if self.is_full() { text.to_lowercase() } else { text.chars().map(|c| self.lower_of(c)).collect() }
    }

    pub fn upper_of(self, character: char) -> char {
        let mut full = character.to_uppercase();
        let code = u32::from(character);
        match code {
            _ if self == Self::Ascii => Some(character.to_ascii_uppercase()),
            // Greek vowels with an iota below have a capital of one character, beside that of two.
            0x1f80..=0x1f87 | 0x1f90..=0x1f97 | 0x1fa0..=0x1fa7 => char::from_u32(code + 8),
            0x1fb3 | 0x1fc3 | 0x1ff3 => char::from_u32(code + 9),
            _ if full.len() == 1 => full.next(),
            _ => None,
        }
        .unwrap_or(character)
    }

    pub fn lower_of(self, character: char) -> char {
        match self {
            Self::Ascii => character.to_ascii_lowercase(),
            _ => character.to_lowercase().next().unwrap_or(character),
        }
    }

    /// `initcap`, for the rules that are not full.
    pub fn capitalized(self, text: &str) -> String {
        let is_digit = |c: char| DIGIT.as_ref().is_some_and(|digit| digit.is_match(&c.to_string()));
        let is_of_word = |c: char| match self {
            _ if c.is_ascii() => c.is_ascii_alphanumeric(),
            Self::Ascii => false,
            _ => c.is_alphabetic() || (self == Self::Libc && c.is_numeric() && is_digit(c)),
        };
        let mut in_word = false;
        let change = |c: char| match std::mem::replace(&mut in_word, is_of_word(c)) {
            true => self.lower_of(c),
            false => self.upper_of(c),
        };
        text.chars().map(change).collect()
    }

    /// A class of a regular expression, such as `alpha`, as items of a bracket in the regex library's syntax.
    pub fn class(self, name: &str) -> Option<String> {
        let class = match (name, self) {
            ("word", _) => return Some(self.class("alnum")? + "_"),
            ("alnum", _) => return Some(self.class("alpha")? + &self.class("digit")?),
            ("ascii" | "blank" | "xdigit", _)
            | ("alpha" | "digit" | "space" | "upper" | "lower" | "punct" | "graph" | "print", Self::Ascii)
            | ("digit", Self::Libc | Self::Builtin) => return Some(format!("[:{name}:]")),
            ("cntrl", _) => r"\x00-\x1f\x7f-\x9f",
            ("digit", _) => r"\p{Nd}",
            ("alpha", Self::Libc) => r"\p{Alphabetic}[\p{Nd}--0-9]",
            ("alpha", Self::Icu) => r"\p{L}",
            ("alpha", _) => r"\p{Alphabetic}",
            ("space", Self::Libc) => r"[\p{White_Space}--[\x85\xa0\u2007\u202f]]",
            ("space", Self::Icu) => r"\p{White_Space}\x1c-\x1f",
            ("space", _) => r"\p{White_Space}",
            ("upper", Self::Libc) => r"\p{Uppercase}\p{Lt}",
            ("upper", Self::Icu) => r"\p{Lu}",
            ("upper", _) => r"\p{Uppercase}",
            ("lower", Self::Libc) => r"\p{Lowercase}\u01c5\u01c8\u01cb\u01f2",
            ("lower", Self::Icu) => r"\p{Ll}",
            ("lower", _) => r"\p{Lowercase}",
            _ => return None,
        };
        Some(class.into())
    }
}
