//! How PostgreSQL reads and prints booleans, integers, floats, UUIDs and bytes.

use std::num::IntErrorKind;

use uuid::Uuid;

use crate::cast::{fit_float, fit_integer};
use crate::cells::Outcome;
use crate::types::Type;

const INVALID_UUID: &str = "invalid input for type uuid";
const INVALID_BYTEA: &str = "invalid input for type bytea";

pub fn parse_boolean(text: &str) -> Outcome<bool> {
    let text = text.trim_ascii().to_ascii_lowercase();
    let begins = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    match (begins(["true", "yes", "on", "1"]), begins(["false", "no", "off", "0"])) {
        (yes, no) if yes != no => Ok(yes),
        _ => Err("invalid input for type boolean"),
    }
}

pub fn parse_integer(text: &str, ty: Type) -> Outcome<i64> {
    match text.trim_ascii().parse::<i64>() {
        Err(error) if !matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
            Err("invalid input for an integer")
        }
        parsed => fit_integer(parsed.ok(), ty),
    }
}

pub fn parse_float(text: &str, ty: Type) -> Outcome<f64> {
    let text = text.trim_ascii();
    let value = if ty == Type::Float { text.parse::<f32>().map(f64::from) } else { text.parse() };
    let value = value.map_err(|_| "invalid input for a floating-point number")?;
    let mut mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let is_zero = !mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    fit_float(value, ty, text.contains(['i', 'I']), is_zero)
}

/// The shortest digits that read back the same, with an exponent where `%g` would use one.
pub fn float(value: f64, ty: Type) -> String {
    if !value.is_finite() || value == 0.0 {
        return value.to_string().replace("inf", "Infinity");
    }
    let (digits, exponent) = shortest_digits(value.abs(), ty);
    let sign = if value < 0.0 { "-" } else { "" };
    let with_point = |digits: &str, at: usize| {
        format!("{}.{}", &digits[..at], &digits[at..]).trim_end_matches('.').to_owned()
    };
    match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat(exponent.unsigned_abs() as usize - 1)),
        0..15 if exponent < 6 || ty == Type::Double => {
            let whole = exponent as usize + 1;
            format!("{sign}{}", with_point(&format!("{digits:0<whole$}"), whole))
        }
        _ => format!("{sign}{}e{exponent:+03}", with_point(&digits, 1)),
    }
}

/// The digits of a positive value, and the exponent of the first. Unlike Rust, PostgreSQL rounds a tie to
/// even, and never prints a number that lies just halfway to the next float.
fn shortest_digits(value: f64, ty: Type) -> (String, i32) {
    let split = |text: String| {
        let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
        (mantissa.replace('.', ""), exponent.parse().unwrap_or(0))
    };
    let is_well_inside = |(digits, exponent): &(String, i32)| {
        let below = digits.parse::<u64>().unwrap_or(1) - 1;
        let scale = exponent + 1 - digits.len() as i32;
        let nudged = [format!("{digits}.{:0>25}e{scale}", 1), format!("{below}.{:9>25}e{scale}", 9)];
        nudged.iter().all(|text| parse_float(text, ty) == Ok(value))
    };
    let shortest =
        split(if ty == Type::Float { format!("{:e}", value as f32) } else { format!("{value:e}") });
    let mut candidates = (shortest.0.len()..=17)
        .flat_map(|length| [split(format!("{value:.*e}", length - 1)), shortest.clone()]);
    candidates.find(is_well_inside).unwrap_or_else(|| shortest.clone())
}

pub fn uuid(bytes: &[u8]) -> Outcome<String> {
    Uuid::from_slice(bytes).map(|uuid| uuid.to_string()).map_err(|_| INVALID_UUID)
}

pub fn parse_uuid(text: &str) -> Outcome<Vec<u8>> {
    Uuid::try_parse(text).map(Vec::from).map_err(|_| INVALID_UUID)
}

/// Hex after `\x`, or else the text's own bytes, in which `\\` and `\ooo` are escapes.
pub fn parse_bytea(text: &str) -> Outcome<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return hex::decode(digits).map_err(|_| INVALID_BYTEA);
    }
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    loop {
        let (byte, width) = match *rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | (c & 7), 4)
            }
            [b'\\', ..] => return Err(INVALID_BYTEA),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[width..];
    }
}
