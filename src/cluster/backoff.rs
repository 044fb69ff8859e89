//! Pauses between tries, which double from 50 ms to 5 s.

use std::time::Duration;

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.failures = (self.failures + 1).min(8);
        Duration::from_millis(25 << self.failures).min(Duration::from_secs(5))
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
