//! Parquet's codecs, by name.

use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

pub const CODECS: &str = "zstd, gzip, brotli, snappy, lz4 or uncompressed";

pub enum WrongCompression {
    Codec,
    Level,
}

pub fn compression(codec: Option<&str>, level: Option<&str>) -> Result<Compression, WrongCompression> {
    let level = level.map(str::parse::<u8>).transpose().map_err(|_| WrongCompression::Level)?;
    let compression = match codec.unwrap_or("zstd").to_lowercase().as_str() {
        "zstd" => ZstdLevel::try_new(level.unwrap_or(1).into()).map(Compression::ZSTD),
        "gzip" => GzipLevel::try_new(level.unwrap_or(6).into()).map(Compression::GZIP),
        "brotli" => BrotliLevel::try_new(level.unwrap_or(1).into()).map(Compression::BROTLI),
        "snappy" => Ok(Compression::SNAPPY),
        "lz4" | "lz4_raw" => Ok(Compression::LZ4_RAW),
        "uncompressed" | "none" => Ok(Compression::UNCOMPRESSED),
        _ => return Err(WrongCompression::Codec),
    };
    compression.map_err(|_| WrongCompression::Level)
}
