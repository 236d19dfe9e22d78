//! PostgreSQL's `interval`: months, days and microseconds, each with a sign of its own.

use chrono::Months;

use crate::calendar::{DAY, FIRST_DAY, HOUR, MINUTE, OUT_OF_RANGE, SECOND, civil, clock, micros, time_text};
use crate::cells::Outcome;
use crate::number::Number;

#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    fn new(months: i128, days: i128, micros: i128) -> Outcome<Self> {
        match (months.try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Self { months, days, micros }),
            _ => Err(OUT_OF_RANGE),
        }
    }

    fn wide(self) -> (i128, i128, i128) {
        (self.months.into(), self.days.into(), self.micros.into())
    }

    pub fn between(start: i64, end: i64) -> Outcome<Self> {
        let micros = i128::from(end.checked_sub(start).ok_or(OUT_OF_RANGE)?);
        Self::new(0, micros / i128::from(DAY), micros % i128::from(DAY))
    }

    /// Reads `2 hours 30 minutes`, and PostgreSQL's own output such as `1 year 2 mons -3 days +04:05:06`.
    pub fn parse(text: &str) -> Outcome<Self> {
        const INVALID: &str = "invalid input for type interval";
        let text = text.to_ascii_lowercase();
        let mut words = text.split_ascii_whitespace();
        let mut total = None;
        while let Some(word) = words.next() {
            let part = if word.contains(':') {
                let micros = clock(word.strip_prefix(['-', '+']).unwrap_or(word));
                micros.map(|micros| Self {
                    micros: if word.starts_with('-') { -micros } else { micros },
                    ..Self::default()
                })
            } else {
                words.next().and_then(|unit| Self::of(word, unit))
            };
            total = Some(part.ok_or(INVALID)?.plus(total.unwrap_or_default())?);
        }
        total.ok_or(INVALID)
    }

    fn of(amount: &str, unit: &str) -> Option<Self> {
        let (months, days, micros) = match unit.strip_suffix('s').unwrap_or(unit) {
            "year" => (12, 0, 0),
            "month" | "mon" => (1, 0, 0),
            "week" => (0, 7, 0),
            "day" => (0, 1, 0),
            "hour" | "hr" => (0, 0, HOUR),
            "minute" | "min" => (0, 0, MINUTE),
            "second" | "sec" => (0, 0, SECOND),
            "millisecond" => (0, 0, 1000),
            "microsecond" => (0, 0, 1),
            _ => return None,
        };
        if micros == 0 {
            return Self { months, days, micros }.times(amount.parse().ok()?).ok();
        }
        Some(Self {
            months,
            days,
            micros: Number::parse(amount).ok()?.times(Number::new(micros, 0)).ok()?.to_long()?,
        })
    }

    /// As the `postgres` style prints it. A part that follows a negative one shows its sign.
    pub fn text(self) -> Outcome<String> {
        let mut parts = Vec::new();
        let mut plus = "";
        for (count, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if count != 0 {
                let (sign, plural) = (if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" });
                parts.push(format!("{sign}{count} {unit}{plural}"));
                plus = if count < 0 { "+" } else { "" };
            }
        }
        if self.micros != 0 || parts.is_empty() {
            let time = time_text(self.micros.checked_abs().ok_or(OUT_OF_RANGE)?);
            parts.push(format!("{}{time}", if self.micros < 0 { "-" } else { plus }));
        }
        Ok(parts.join(" "))
    }

    pub fn plus(self, other: Self) -> Outcome<Self> {
        let (a, b) = (self.wide(), other.wide());
        Self::new(a.0 + b.0, a.1 + b.1, a.2 + b.2)
    }

    pub fn times(self, factor: i64) -> Outcome<Self> {
        let ((months, days, micros), factor) = (self.wide(), i128::from(factor));
        Self::new(months * factor, days * factor, micros * factor)
    }

    /// The length by which intervals compare, with months of 30 days.
    pub fn span(self) -> Outcome<i64> {
        let (months, days, micros) = self.wide();
        ((months * 30 + days) * i128::from(DAY) + micros).try_into().map_err(|_| OUT_OF_RANGE)
    }

    /// The length in microseconds, with years of 365.25 days.
    pub fn epoch(self) -> i128 {
        let (months, days, micros) = self.wide();
        (months / 12 * 1461 + (months % 12 * 30 + days) * 4) * i128::from(DAY / 4) + micros
    }

    pub fn after(self, instant: i64) -> Outcome<i64> {
        let months = Months::new(self.months.unsigned_abs());
        let moved = match self.months {
            0 => Some(instant),
            1.. => civil(instant)?.checked_add_months(months).map(micros),
            _ => civil(instant)?.checked_sub_months(months).map(micros),
        };
        let rest = Self { months: 0, ..self }.span()?;
        moved
            .and_then(|moved| moved.checked_add(rest))
            .filter(|&end| end >= FIRST_DAY * DAY)
            .ok_or(OUT_OF_RANGE)
    }
}
