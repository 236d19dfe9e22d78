//! The parsers read back whatever PostgreSQL can write, and nothing makes them panic.

mod messages;
mod values;

use proptest::test_runner::{Config, RngSeed};

/// `PROPTEST_CASES` asks for more cases.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
