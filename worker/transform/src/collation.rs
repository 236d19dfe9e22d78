//! Which collation an expression has, by PostgreSQL's rules, and what of it can be reproduced here.

use std::sync::Arc;

use tailrace_change::Fault;
use tailrace_crds::quote_ident;

use crate::letters::Letters;
use crate::refuse;

/// A collation as the catalog describes it.
#[derive(Clone, Copy, Debug)]
pub struct Locale<'a> {
    pub name: &'a str,
    /// `c` for the C library, `i` for ICU, `b` for PostgreSQL's own.
    pub provider: char,
    pub collate: &'a str,
    pub ctype: &'a str,
    pub deterministic: bool,
    /// The database's.
    pub encoding: &'a str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collation {
    /// As a message names it.
    title: String,
    orders_by_code_point: bool,
    /// None where the rules are a language's own.
    letters: Option<Letters>,
    deterministic: bool,
}

/// The collations of a table's columns. A column that is not listed has the database's.
#[derive(Clone, Debug)]
pub struct Collations {
    pub database: Collation,
    pub columns: Vec<Collation>,
}

impl Default for Collations {
    fn default() -> Self {
        Self { database: Collation::plain("C.utf8", Letters::Libc), columns: Vec::new() }
    }
}

impl Collation {
    pub fn of(Locale { name, provider, collate, ctype, deterministic, encoding }: Locale) -> Self {
        let is_c = |locale: &str| provider != 'i' && ["C", "POSIX"].contains(&locale);
        let language =
            ctype.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default().to_lowercase();
        let is_among = |languages: &str| languages.split(' ').any(|known| known == language);
        let letters = match provider {
            _ if is_c(ctype) => Some(Letters::Ascii),
            _ if encoding != "UTF8" => None,
            'b' if language == "c" => Some(Letters::Builtin),
            'b' if ctype == "PG_UNICODE_FAST" => Some(Letters::BuiltinFull),
            'c' if !is_among("az azerbaijani crh ku tr tt turkish") => Some(Letters::Libc),
            'i' if !is_among("az el hy lt tr") => Some(Letters::Icu),
            _ => None,
        };
        let by_bytes = is_c(collate) || provider == 'b' || (provider == 'c' && collate.starts_with("C."));
        let title = match name {
            "default" => format!("the database's collation, {collate}"),
            _ => format!("the collation {}", quote_ident(name)),
        };
        let orders_by_code_point = by_bytes && ["UTF8", "LATIN1", "SQL_ASCII"].contains(&encoding);
        Self { title, orders_by_code_point, letters, deterministic }
    }

    /// One that `COLLATE` may name, with the meaning that it has in a UTF8 database.
    pub(crate) fn named(name: &str) -> Result<Self, Fault> {
        Ok(match name {
            "C" | "POSIX" | "ucs_basic" => Self::plain(name, Letters::Ascii),
            "C.utf8" | "C.UTF-8" => Self::plain(name, Letters::Libc),
            "pg_c_utf8" => Self::plain(name, Letters::Builtin),
            "pg_unicode_fast" => Self::plain(name, Letters::BuiltinFull),
            "unicode" | "und-x-icu" => {
                Self { orders_by_code_point: false, ..Self::plain(name, Letters::Icu) }
            }
            _ => {
                return Err(refuse(
                    format!("COLLATE {} is not supported", quote_ident(name)),
                    r#"use "C", "C.utf8", "pg_c_utf8", "pg_unicode_fast" or "unicode", in double quotes"#,
                ));
            }
        })
    }

    fn plain(name: &str, letters: Letters) -> Self {
        let title = format!("the collation {}", quote_ident(name));
        Self { title, orders_by_code_point: true, letters: Some(letters), deterministic: true }
    }
}

/// A term's collation, and where it got it.
#[derive(Clone, Debug, Default)]
pub enum Derived {
    #[default]
    None,
    Database(Arc<Collation>),
    Column(Arc<Collation>),
    Conflict(Arc<Collation>, Arc<Collation>),
    Explicit(Arc<Collation>),
}

impl Derived {
    /// The collation of a result of both.
    pub fn with(self, other: &Self) -> Self {
        let strength = |derived: &Self| match derived {
            Self::None => 0,
            Self::Database(_) => 1,
            Self::Column(_) => 2,
            Self::Conflict(..) => 3,
            Self::Explicit(_) => 4,
        };
        match (&self, other) {
            (Self::Column(a), Self::Column(b)) | (Self::Explicit(a), Self::Explicit(b)) if a != b => {
                Self::Conflict(a.clone(), b.clone())
            }
            _ if strength(other) > strength(&self) => other.clone(),
            _ => self,
        }
    }

    /// Refuses a collation under which texts of other bytes can be equal.
    pub fn require_exact(&self, what: &str) -> Result<(), Fault> {
        let involved = match self {
            Self::None => vec![],
            Self::Database(one) | Self::Column(one) | Self::Explicit(one) => vec![one],
            Self::Conflict(a, b) => vec![a, b],
        };
        let Some(loose) = involved.into_iter().find(|collation| !collation.deterministic) else {
            return Ok(());
        };
        Err(refuse(
            format!("{what} follows {}, which is nondeterministic and cannot be reproduced", loose.title),
            r#"write COLLATE "C" after the text to match it exactly, or use lower(text COLLATE "pg_c_utf8") to ignore case"#,
        ))
    }

    pub fn require_code_point_order(&self, what: &str) -> Result<(), Fault> {
        const FIX: &str = r#"write COLLATE "C" after one of the texts, to order them by code point"#;
        match self.only(what, FIX)? {
            Some(collation) if !collation.orders_by_code_point => Err(refuse(
                format!("{what} orders text by {}, which cannot be reproduced", collation.title),
                FIX,
            )),
            _ => Ok(()),
        }
    }

    /// `is_known` says under which rules `what` can be reproduced.
    pub fn letters(&self, what: &str, is_known: impl Fn(Letters) -> bool) -> Result<Letters, Fault> {
        let fix = match is_known(Letters::Builtin) {
            true => {
                r#"write COLLATE "pg_c_utf8" after the text for Unicode's rules, or COLLATE "C" for ASCII's"#
            }
            false => r#"write COLLATE "C" after the text, for ASCII's rules"#,
        };
        let Some(collation) = self.only(what, fix)? else { return Ok(Letters::Ascii) };
        collation.letters.filter(|letters| is_known(*letters)).ok_or_else(|| {
            refuse(format!("{what} follows {}, which cannot be reproduced", collation.title), fix)
        })
    }

    fn only(&self, what: &str, fix: &str) -> Result<Option<&Collation>, Fault> {
        match self {
            Self::None => Ok(None),
            Self::Database(one) | Self::Column(one) | Self::Explicit(one) => Ok(Some(one)),
            Self::Conflict(a, b) => Err(refuse(format!("{what} has both {} and {}", a.title, b.title), fix)),
        }
    }
}
