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
    if !value.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let (plain, scientific, limit) = match ty {
        Type::Float => ((value as f32).to_string(), format!("{:e}", value as f32), 6),
        _ => (value.to_string(), format!("{value:e}"), 15),
    };
    match scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>())) {
        Some((mantissa, Ok(exponent))) if !(-4..limit).contains(&exponent) => {
            format!("{mantissa}e{exponent:+03}")
        }
        _ => plain,
    }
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
