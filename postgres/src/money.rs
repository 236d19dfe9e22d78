//! A `money` value is a count of the smallest unit, and only the locale says how many of those make one.

/// What decides the `lc_monetary` of a new session, spelled so that a change shows.
pub const MONEY_DEFAULTS: &str = "concat_ws(' ',
    (SELECT reset_val FROM pg_settings WHERE name = 'lc_monetary'),
    (SELECT string_agg(concat(setdatabase, '/', setrole, setting), ' ' ORDER BY setdatabase, setrole)
     FROM pg_db_role_setting, unnest(setconfig) setting
     WHERE setting LIKE 'lc_monetary=%'
       AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
       AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))))";

/// Currencies with two decimals all print as in the C locale, and the others as in their own.
pub(crate) const MONEY_LOCALE: &str =
    "CASE scale(0::money::numeric) WHEN 2 THEN 'C' ELSE current_setting('lc_monetary') END";
