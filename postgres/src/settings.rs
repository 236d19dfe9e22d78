//! The settings of every session, which override those of the database and the role so that values always print alike.

use std::sync::LazyLock;

use crate::money::{MONEY_DEFAULTS, MONEY_LOCALE};

/// Each is spelled as the server shows it.
const AT_LOGIN: [(&str, &str); 17] = [
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("client_encoding", "UTF8"),
    // Version 18 only warns when it leaves changes out of a stream.
    ("client_min_messages", "warning"),
    ("default_transaction_isolation", "read committed"),
    ("extra_float_digits", "3"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("jit", "off"),
    ("lock_timeout", "0"),
    ("quote_all_identifiers", "off"),
    // A policy then raises an error where it would have hidden rows.
    ("row_security", "off"),
    ("search_path", "pg_catalog"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "0"),
];

/// For the startup message's `options`, the one place for settings that proxies such as Neon's pass on.
pub(crate) fn options() -> String {
    AT_LOGIN.map(|(name, value)| format!("-c {name}={}", value.replace(' ', "\\ "))).join(" ")
}

/// Reads the settings back, and sets those that differ: a login trigger may have changed one, and some cannot be sent
/// at login. A pooler's sessions began without our `options` and are shared, so there it sets nothing and gives no row.
pub static AFTER_LOGIN: LazyLock<String> = LazyLock::new(|| {
    let sent = AT_LOGIN.map(|(name, value)| format!("('{name}', '{value}')")).join(", ");
    format!(
        "SELECT set_config('tailrace.money_defaults', {MONEY_DEFAULTS}, false),
                (SELECT count(set_config(name, value, false))
                 FROM (VALUES {sent}, ('transaction_timeout', '0'), ('lc_monetary', {MONEY_LOCALE})) wanted(name, value)
                 WHERE current_setting(name, true) <> value)
         FROM pg_settings WHERE name = 'row_security' AND source = 'client'"
    )
});
