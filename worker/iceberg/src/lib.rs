//! The Iceberg table format and its catalogs.
