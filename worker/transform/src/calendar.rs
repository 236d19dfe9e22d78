//! Dates (days since 1970), timestamps and times (microseconds).

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};

use crate::cells::Outcome;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const OUT_OF_RANGE: &str = "date, timestamp or interval out of range";
const INVALID: &str =
    "invalid input for a date or time: it is not in ISO 8601 form, such as 2026-01-31 23:59:00";
/// 24 November 4714 BC, PostgreSQL's first day.
pub const FIRST_DAY: i64 = -2_440_588;

pub fn civil(micros: i64) -> Outcome<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|instant| instant.naive_utc()).ok_or(OUT_OF_RANGE)
}

pub fn micros(civil: NaiveDateTime) -> i64 {
    civil.and_utc().timestamp_micros()
}

pub fn checked_day(day: i64) -> Outcome<i64> {
    if (FIRST_DAY..i32::MAX.into()).contains(&day) { Ok(day) } else { Err(OUT_OF_RANGE) }
}

pub fn day_of(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
    Some(micros(date.into()) / DAY)
}

pub fn date_text(day: i64) -> Outcome<String> {
    with_era(day.checked_mul(DAY).ok_or(OUT_OF_RANGE)?, "")
}

pub fn timestamp_text(micros: i64, zone: &str) -> Outcome<String> {
    with_era(micros, &format!(" {}{zone}", time_text(micros.rem_euclid(DAY))))
}

fn with_era(micros: i64, time: &str) -> Outcome<String> {
    let date = civil(micros)?;
    let (common_era, year) = date.year_ce();
    Ok(format!(
        "{year:04}-{:02}-{:02}{time}{}",
        date.month(),
        date.day(),
        if common_era { "" } else { " BC" }
    ))
}

pub fn time_text(micros: i64) -> String {
    let (hour, minute, second) = (micros / HOUR, micros % HOUR / MINUTE, micros % MINUTE / SECOND);
    let fraction = format!(".{:06}", micros % SECOND);
    format!("{hour:02}:{minute:02}:{second:02}{}", fraction.trim_end_matches(['0', '.']))
}

fn unsigned(text: &str) -> Option<i64> {
    text.parse::<u32>().ok().filter(|_| !text.starts_with('+')).map(i64::from)
}

/// `H:MM` or `H:MM:SS.ffffff`, with any number of hours.
pub fn clock(text: &str) -> Option<i64> {
    let mut parts = text.splitn(3, ':');
    let (hours, minutes) = (unsigned(parts.next()?)?, unsigned(parts.next()?).filter(|&m| m < 60)?);
    let seconds = parts.next().unwrap_or("0");
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = (format!("0.{fraction}").parse::<f64>().ok()? * 1e6).round_ties_even() as i64;
    hours
        .checked_mul(HOUR)?
        .checked_add(minutes * MINUTE + unsigned(whole).filter(|&s| s <= 60)? * SECOND + fraction)
}

/// A time of day, and the offset from UTC that follows it.
fn time_and_offset(text: &str) -> Option<(i64, i64)> {
    let (time, zone) = text.split_at(text.find(['+', '-', 'Z', 'z', ' ']).unwrap_or(text.len()));
    let zone = zone.trim_ascii();
    let offset = match zone.strip_prefix(['+', '-']) {
        None => ["", "z", "utc"].iter().any(|utc| zone.eq_ignore_ascii_case(utc)).then_some(0)?,
        Some(digits) if digits.contains(':') => clock(digits)?,
        Some(digits) if digits.len() <= 2 => unsigned(digits)? * HOUR,
        Some(digits) => unsigned(digits).and_then(|n| clock(&format!("{}:{}", n / 100, n % 100)))?,
    };
    let time = clock(time).filter(|&time| time <= DAY && offset < 16 * HOUR)?;
    Some((time, if zone.starts_with('-') { -offset } else { offset }))
}

/// The day, time of day and offset. Words such as `now` would differ on a replay, and are not read.
fn parts(text: &str) -> Option<(i64, i64, i64)> {
    let text = text.trim_ascii();
    let (date, time) = text.split_once([' ', 'T', 't']).unwrap_or((text, "0:00"));
    let mut fields = date.splitn(3, '-');
    let year = fields.next().filter(|year| year.len() >= 4).and_then(unsigned).filter(|&year| year > 0)?;
    let day = day_of(year, unsigned(fields.next()?)?, unsigned(fields.next()?)?)?;
    let (time, offset) = time_and_offset(time.trim_ascii())?;
    Some((day, time, offset))
}

pub fn parse_date(text: &str) -> Outcome<i64> {
    parts(text).map(|(day, ..)| day).ok_or(INVALID)
}

pub fn parse_time(text: &str) -> Outcome<i64> {
    let time = time_and_offset(text.trim_ascii()).map(|(time, _)| time);
    time.or_else(|| parts(text).filter(|_| text.contains(':')).map(|(_, time, _)| time))
        .filter(|&time| time <= DAY)
        .ok_or(INVALID)
}

/// A timestamp without a zone ignores the offset, as in PostgreSQL.
pub fn parse_timestamp(text: &str, zoned: bool) -> Outcome<i64> {
    parts(text).map(|(day, time, offset)| day * DAY + time - if zoned { offset } else { 0 }).ok_or(INVALID)
}
