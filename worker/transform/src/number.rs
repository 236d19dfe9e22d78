//! PostgreSQL's `numeric`, up to 76 digits: exact, and each value has a scale of its own.

use std::cmp::Ordering;
use std::fmt;

use arrow::datatypes::i256;

use crate::cells::Outcome;

pub const OVERFLOW: &str = "numeric value out of range";
pub const DIVISION_BY_ZERO: &str = "division by zero";
const MAX_DIGITS: i64 = 76;

#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub digits: i256,
    pub scale: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    HalfAway,
    TowardZero,
    Up,
    Down,
}

fn power_of_ten(exponent: i64) -> Outcome<i256> {
    match exponent {
        0..=38 => Ok(i256::from_i128(10_i128.pow(exponent as u32))),
        39..=MAX_DIGITS => Ok(i256::from_i128(10).wrapping_pow(exponent as u32)),
        _ => Err(OVERFLOW),
    }
}

fn shift_left(digits: i256, places: i64) -> Outcome<i256> {
    if places == 0 { Ok(digits) } else { digits.checked_mul(power_of_ten(places)?).ok_or(OVERFLOW) }
}

fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> Outcome<i256> {
    let quotient = dividend.checked_div(divisor).ok_or(DIVISION_BY_ZERO)?;
    let rest = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let negative = dividend.is_negative() != divisor.is_negative();
    let away = match rounding {
        _ if rest == i256::ZERO => false,
        Rounding::HalfAway => rest >= divisor.wrapping_abs().wrapping_sub(rest),
        Rounding::TowardZero => false,
        Rounding::Up => !negative,
        Rounding::Down => negative,
    };
    let step = if negative { i256::MINUS_ONE } else { i256::ONE };
    if away { quotient.checked_add(step).ok_or(OVERFLOW) } else { Ok(quotient) }
}

impl Number {
    pub const BYTES: usize = 33;

    pub fn new(digits: impl Into<i128>, scale: u8) -> Self {
        Self { digits: i256::from_i128(digits.into()), scale }
    }

    fn checked(digits: Option<i256>, scale: i64) -> Outcome<Self> {
        let digits = digits.filter(|&digits| digits != i256::MIN && scale <= MAX_DIGITS).ok_or(OVERFLOW)?;
        Ok(Self { digits: shift_left(digits, (-scale).max(0))?, scale: scale.max(0) as u8 })
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [self.scale; Self::BYTES];
        bytes[..32].copy_from_slice(&self.digits.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut digits = [0; 32];
        digits.copy_from_slice(&bytes[..32]);
        Self { digits: i256::from_le_bytes(digits), scale: bytes[32] }
    }

    pub fn parse(text: &str) -> Outcome<Self> {
        const INVALID: &str = "invalid input for type numeric";
        let text = text.trim_ascii();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i32 = exponent.parse().map_err(|_| INVALID)?;
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut figures = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !figures.clone().all(|figure| figure.is_ascii_digit()) {
            return Err(INVALID);
        }
        let digits = figures.try_fold(i256::ZERO, |sum, figure| {
            sum.checked_mul(i256::from_i128(10))?.checked_add(i256::from_i128((figure - b'0').into()))
        });
        let number = Self::checked(digits, fraction.len() as i64 - i64::from(exponent))?;
        Ok(if mantissa.starts_with('-') { number.negated() } else { number })
    }

    /// PostgreSQL keeps 15 significant digits of a double, and 6 of a real.
    pub fn from_float(value: f64, significant: usize) -> Outcome<Self> {
        if !value.is_finite() {
            return Err("NaN and infinity cannot be numeric here");
        }
        let text = format!("{value:.*e}", significant - 1);
        let (mantissa, exponent) = text.split_once('e').ok_or(OVERFLOW)?;
        Self::parse(&format!("{}e{exponent}", mantissa.trim_end_matches('0')))
    }

    pub fn to_long(self) -> Option<i64> {
        self.round(0, Rounding::HalfAway).ok()?.digits.to_i128()?.try_into().ok()
    }

    /// The unscaled value as a `numeric(precision, scale)`.
    pub fn to_decimal(self, precision: u8, scale: u8) -> Outcome<i128> {
        let digits = self.round(scale.into(), Rounding::HalfAway)?.digits.to_i128();
        digits.filter(|digits| digits.unsigned_abs() < 10_u128.pow(precision.into())).ok_or(OVERFLOW)
    }

    pub fn negated(self) -> Self {
        Self { digits: self.digits.wrapping_neg(), ..self }
    }

    pub fn abs(self) -> Self {
        Self { digits: self.digits.wrapping_abs(), ..self }
    }

    /// Gives the value `places` decimal places. Negative places round to tens, hundreds and so on.
    pub fn round(self, places: i64, rounding: Rounding) -> Outcome<Self> {
        let dropped = i64::from(self.scale) - places;
        let digits = match dropped {
            ..=0 => shift_left(self.digits, -dropped)?,
            _ => divide(self.digits, power_of_ten(dropped)?, rounding)?,
        };
        Self::checked(Some(digits), places)
    }

    /// Both values' digits at the larger scale, and that scale.
    fn aligned(self, other: Self) -> Outcome<(i256, i256, i64)> {
        let scale = self.scale.max(other.scale);
        let widen = |number: Self| shift_left(number.digits, (scale - number.scale).into());
        Ok((widen(self)?, widen(other)?, scale.into()))
    }

    pub fn compare(self, other: Self) -> Outcome<Ordering> {
        self.aligned(other).map(|(a, b, _)| a.cmp(&b))
    }

    pub fn plus(self, other: Self) -> Outcome<Self> {
        let (a, b, scale) = self.aligned(other)?;
        Self::checked(a.checked_add(b), scale)
    }

    pub fn times(self, other: Self) -> Outcome<Self> {
        Self::checked(self.digits.checked_mul(other.digits), i64::from(self.scale) + i64::from(other.scale))
    }

    pub fn modulo(self, other: Self) -> Outcome<Self> {
        let (a, b, scale) = self.aligned(other)?;
        Self::checked(Some(a.checked_rem(b).ok_or(DIVISION_BY_ZERO)?), scale)
    }

    /// The scale is PostgreSQL's: 16 significant digits at least, estimated in its base of 10,000.
    pub fn divided_by(self, other: Self) -> Outcome<Self> {
        let ((weight, first), (other_weight, other_first)) = (self.leading()?, other.leading()?);
        let estimate = weight - other_weight - i64::from(first <= other_first);
        let scale = (16 - 4 * estimate).max(self.scale.max(other.scale).into());
        let dividend = shift_left(self.digits, scale + i64::from(other.scale) - i64::from(self.scale))?;
        Self::checked(Some(divide(dividend, other.digits, Rounding::HalfAway)?), scale)
    }

    /// How many digits stand before the point: zero or less for a fraction.
    pub fn whole_digits(self) -> i64 {
        let magnitude = self.digits.wrapping_abs();
        let count = match magnitude.to_i128() {
            Some(small) => small.checked_ilog10().map_or(0, |log| log as usize + 1),
            None => magnitude.to_string().len(),
        };
        count as i64 - i64::from(self.scale)
    }

    /// The place and value of the first digit in base 10,000.
    fn leading(self) -> Outcome<(i64, i256)> {
        if self.digits == i256::ZERO {
            return Ok((0, i256::ZERO));
        }
        let weight = (self.whole_digits() - 1).div_euclid(4);
        let dropped = i64::from(self.scale) + 4 * weight;
        let magnitude = shift_left(self.digits.wrapping_abs(), (-dropped).max(0))?;
        Ok((weight, magnitude.wrapping_div(power_of_ten(dropped.max(0))?)))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let figures = format!("{:0>1$}", self.digits.wrapping_abs().to_string(), scale + 1);
        let (whole, fraction) = figures.split_at(figures.len() - scale);
        let sign = if self.digits.is_negative() { "-" } else { "" };
        write!(f, "{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
    }
}
