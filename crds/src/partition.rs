//! The terms of `partitionBy`.

use std::str::FromStr;

use crate::names::{split_unquoted, unquote};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionTerm {
    pub column: String,
    pub transform: PartitionTransform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PartitionTransform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
}

impl FromStr for PartitionTerm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text.trim()).ok_or_else(|| {
            format!(
                "{text:?} is not a partition term: write COLUMN, year(COLUMN), month(COLUMN), day(COLUMN), \
                 hour(COLUMN), \"bucket(N, COLUMN)\" or \"truncate(N, COLUMN)\", the last two in YAML quotes"
            )
        })
    }
}

fn parse(text: &str) -> Option<PartitionTerm> {
    if let Some(column) = column(text) {
        return Some(PartitionTerm { column, transform: PartitionTransform::Identity });
    }
    let (function, arguments) = text.strip_suffix(')')?.split_once('(')?;
    let arguments: Vec<&str> = split_unquoted(arguments, ',').map(str::trim).collect();
    // Iceberg stores the number as a signed 32-bit integer.
    let count = |digits: &str| digits.parse::<i32>().ok().filter(|n| *n > 0).map(i32::unsigned_abs);
    let (transform, name) = match (function.trim().to_ascii_lowercase().as_str(), &arguments[..]) {
        ("identity", [name]) => (PartitionTransform::Identity, name),
        ("year" | "years", [name]) => (PartitionTransform::Year, name),
        ("month" | "months", [name]) => (PartitionTransform::Month, name),
        ("day" | "days", [name]) => (PartitionTransform::Day, name),
        ("hour" | "hours", [name]) => (PartitionTransform::Hour, name),
        ("bucket", [n, name]) => (PartitionTransform::Bucket(count(n)?), name),
        ("truncate", [n, name]) => (PartitionTransform::Truncate(count(n)?), name),
        _ => return None,
    };
    Some(PartitionTerm { column: column(name)?, transform })
}

fn column(text: &str) -> Option<String> {
    let bare = !text.is_empty() && !text.contains(['(', ')', ',', '"']);
    if bare { Some(text.to_owned()) } else { unquote(text) }
}
