//! Durations and sizes. Both keep their spelling, so that a spec is written back as it was read.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::Error};

/// A length of time such as `500ms`, `10s` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Interval {
    text: String,
    value: Duration,
}

impl Interval {
    pub fn get(&self) -> Duration {
        self.value
    }
}

impl From<Duration> for Interval {
    fn from(value: Duration) -> Self {
        let text = match (value.as_secs(), value.subsec_millis()) {
            (seconds, 0) if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
            (seconds, 0) => format!("{seconds}s"),
            _ => format!("{}ms", value.as_millis()),
        };
        Self { text, value }
    }
}

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut rest = text.as_str();
        let mut seconds = 0.0;
        loop {
            let term = split_number(rest).and_then(|(number, tail)| {
                [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0)]
                    .into_iter()
                    .find_map(|(unit, scale)| Some((number * scale, tail.strip_prefix(unit)?)))
            });
            let (term, tail) =
                term.ok_or_else(|| format!("{text:?} is not a duration such as 10s or 1h30m"))?;
            (seconds, rest) = (seconds + term, tail);
            if rest.is_empty() {
                // A century: longer than any use, and short enough to add to a clock.
                return Ok(Self { value: Duration::from_secs_f64(seconds.min(3.2e9)), text });
            }
        }
    }
}

impl From<Interval> for String {
    fn from(interval: Interval) -> Self {
        interval.text
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonSchema for Interval {
    fn schema_name() -> Cow<'static, str> {
        "Interval".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$",
            "maxLength": 32,
            "example": "10s",
        })
    }
}

/// A number of bytes such as `512Mi` or `10G`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub struct Size {
    text: String,
    bytes: u64,
}

const BINARY_UNITS: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_UNITS: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

impl Size {
    /// The size in bytes.
    pub fn get(&self) -> u64 {
        self.bytes
    }
}

/// Spelt to one decimal in the largest binary unit that fits.
impl From<u64> for Size {
    fn from(bytes: u64) -> Self {
        let power = bytes.max(1).ilog(1024);
        let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
        Self { text: format!("{}{}", number.trim_end_matches(".0"), BINARY_UNITS[power as usize]), bytes }
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bytes = split_number(&text).and_then(|(number, unit)| {
            [(BINARY_UNITS, 1024f64), (DECIMAL_UNITS, 1000f64)].into_iter().find_map(|(units, base)| {
                Some(number * base.powi(units.iter().position(|known| *known == unit)? as i32))
            })
        });
        let bytes = bytes.ok_or_else(|| format!("{text:?} is not a size such as 512Mi or 10Gi"))?;
        Ok(Self { text, bytes: bytes as u64 })
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Kubernetes' own IntOrString stops at 32 bits.
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.try_into(),
            number => number.to_string().try_into(),
        }
        .map_err(D::Error::custom)
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.text
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[kMGTPE])?$",
            "minimum": 0,
            "example": "10Gi",
        })
    }
}

/// The two largest units, as kubectl shows ages.
pub fn spell_seconds(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, rest))
}
