//! How hard a copy may read the source.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tailrace_crds::{CopySpec, Size};
use tokio::time::Instant;

const LARGEST_BATCH_BYTES: u64 = 2 << 20;
const LARGEST_CHUNK_BYTES: u64 = 256 << 20;
/// A chunk holds its table's lock while it is read, so a slow copy has smaller ones.
const CHUNK_SECONDS: u64 = 10;
/// Time that was spent reading counts towards the rate, but a longer pause earns no burst.
const CREDIT: Duration = Duration::from_secs(1);

pub struct RateLimiter {
    /// How many connections read at once.
    pub workers: usize,
    bytes_per_second: Option<u64>,
    /// When the bytes read so far are within the rate.
    paid_until: Mutex<Option<Instant>>,
}

impl RateLimiter {
    pub fn new(spec: &CopySpec) -> Self {
        let bytes_per_second = spec.max_bytes_per_second.as_ref().map(Size::get);
        Self { workers: spec.parallelism as usize, bytes_per_second, paid_until: Mutex::new(None) }
    }

    pub fn batch_bytes(&self) -> usize {
        self.worker_bytes_per_second().min(LARGEST_BATCH_BYTES) as usize
    }

    pub fn chunk_bytes(&self) -> u64 {
        self.worker_bytes_per_second().saturating_mul(CHUNK_SECONDS).min(LARGEST_CHUNK_BYTES)
    }

    fn worker_bytes_per_second(&self) -> u64 {
        self.bytes_per_second.map_or(u64::MAX, |rate| rate / self.workers as u64)
    }

    /// Waits until bytes that were read are within the rate.
    pub async fn pay_for(&self, bytes: usize) {
        if let Some(until) = self.charge(bytes, Instant::now()) {
            tokio::time::sleep_until(until).await;
        }
    }

    fn charge(&self, bytes: usize, now: Instant) -> Option<Instant> {
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second? as f64);
        let mut paid_until = self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        let from = paid_until.map_or(now, |until| until.max(now - CREDIT));
        Some(*paid_until.insert(from + cost))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limiter(rate: Option<u64>) -> RateLimiter {
        RateLimiter::new(&CopySpec { max_bytes_per_second: rate.map(Size::from), ..CopySpec::default() })
    }

    #[test]
    fn workers_share_the_rate_and_a_pause_earns_one_second() {
        let (limiter, start) = (limiter(Some(1 << 20)), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(limiter.charge(2 << 20, at(0)), Some(at(2)));
        assert_eq!(limiter.charge(1 << 20, at(0)), Some(at(3)));
        assert_eq!(limiter.charge(5 << 20, at(60)), Some(at(64)));
        assert_eq!((limiter.batch_bytes(), limiter.chunk_bytes()), (256 << 10, 2560 << 10));
    }

    #[test]
    fn with_no_limit_nothing_waits() {
        let limiter = limiter(None);
        assert_eq!(limiter.charge(1 << 30, Instant::now()), None);
        assert_eq!((limiter.batch_bytes(), limiter.chunk_bytes()), (2 << 20, 256 << 20));
    }
}
