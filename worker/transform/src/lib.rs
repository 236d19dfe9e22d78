//! Per-row SQL.
