//! Parsers for `COPY` in binary format. Each gives what its namesake in `text` gives for the same value.

use crate::text::{ConversionError, DATE_BOUNDS, DAY_MICROS, Moment, TIME_BOUNDS, TIMESTAMP_BOUNDS};

/// The signature, no flags and no extension. It comes in one message with the first row.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";
/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const POWERS_OF_TEN: [u128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Calls `field` with the place and value of each of a message's `width` fields. False for the trailer.
pub fn copy_row(
    message: &[u8],
    width: usize,
    mut field: impl FnMut(usize, Option<&[u8]>),
) -> Result<bool, ConversionError> {
    let message = message.strip_prefix(HEADER).unwrap_or(message);
    if message == TRAILER {
        return Ok(false);
    }
    let (_count, mut rest) = message.split_first_chunk::<2>().ok_or(ConversionError::Syntax)?;
    for place in 0..width {
        let length;
        (length, rest) = rest.split_first_chunk().ok_or(ConversionError::Syntax)?;
        match usize::try_from(i32::from_be_bytes(*length)) {
            Ok(length) => field(place, Some(rest.split_off(..length).ok_or(ConversionError::Syntax)?)),
            Err(_negative) => field(place, None),
        }
    }
    if rest.is_empty() { Ok(true) } else { Err(ConversionError::Syntax) }
}

pub fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N], ConversionError> {
    bytes.try_into().map_err(|_| ConversionError::Syntax)
}

/// Text has one NaN, and rows are matched by their bits.
pub fn float(bytes: &[u8]) -> Result<f32, ConversionError> {
    exactly(bytes).map(f32::from_be_bytes).map(|value| if value.is_nan() { f32::NAN } else { value })
}

pub fn double(bytes: &[u8]) -> Result<f64, ConversionError> {
    exactly(bytes).map(f64::from_be_bytes).map(|value| if value.is_nan() { f64::NAN } else { value })
}

/// The unscaled value of a sign and digits in base 10,000, of which the first has a weight.
pub fn decimal(bytes: &[u8], precision: u8, scale: u8) -> Result<i128, ConversionError> {
    let ([_count, weight, sign, _shown_scale, digits @ ..], []) = bytes.as_chunks() else {
        return Err(ConversionError::Syntax);
    };
    let negative = match u16::from_be_bytes(*sign) {
        0 => false,
        0x4000 => true,
        0xC000 => return Err(ConversionError::NotANumber),
        _infinite => return Err(ConversionError::OutOfRange),
    };
    let mut exponent = 4 * i32::from(i16::from_be_bytes(*weight)) + i32::from(scale);
    let mut magnitude = 0u128;
    for digit in digits.iter().map(|digit| u16::from_be_bytes(*digit)) {
        let term = match POWERS_OF_TEN.get(exponent.unsigned_abs() as usize) {
            Some(power) if exponent >= 0 => power.checked_mul(digit.into()),
            Some(&power) if exponent > -4 && digit % power as u16 == 0 => Some((digit / power as u16).into()),
            _ => None,
        };
        magnitude = term.and_then(|term| magnitude.checked_add(term)).ok_or(ConversionError::OutOfRange)?;
        exponent -= 4;
    }
    if magnitude >= POWERS_OF_TEN[usize::from(precision.min(38))] {
        return Err(ConversionError::OutOfRange);
    }
    Ok(if negative { -(magnitude as i128) } else { magnitude as i128 })
}

pub fn date(bytes: &[u8]) -> Result<Moment<i32>, ConversionError> {
    match i32::from_be_bytes(exactly(bytes)?) {
        i32::MAX => Ok(Moment::Clamped(DATE_BOUNDS[1])),
        i32::MIN => Ok(Moment::Clamped(DATE_BOUNDS[0])),
        days => days.checked_add(EPOCH_DAYS).map(Moment::Exact).ok_or(ConversionError::OutOfRange),
    }
}

pub fn time(bytes: &[u8]) -> Result<Moment<i64>, ConversionError> {
    match i64::from_be_bytes(exactly(bytes)?) {
        DAY_MICROS => Ok(Moment::Clamped(TIME_BOUNDS[0])),
        micros @ 0..DAY_MICROS => Ok(Moment::Exact(micros)),
        _ => Err(ConversionError::Syntax),
    }
}

pub fn timestamp(bytes: &[u8]) -> Result<Moment<i64>, ConversionError> {
    match i64::from_be_bytes(exactly(bytes)?) {
        i64::MAX => Ok(Moment::Clamped(TIMESTAMP_BOUNDS[1])),
        i64::MIN => Ok(Moment::Clamped(TIMESTAMP_BOUNDS[0])),
        micros => {
            let micros = micros.checked_add(i64::from(EPOCH_DAYS) * DAY_MICROS);
            micros.filter(|&micros| micros < i64::MAX).map(Moment::Exact).ok_or(ConversionError::OutOfRange)
        }
    }
}
