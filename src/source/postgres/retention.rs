//! Tells WAL that keeps piling up behind a slot from the sawtooth of a busy, healthy one.

use std::time::{Duration, Instant};

/// Longer than a tooth: a slot's `restart_lsn` moves about every 15 s.
const WINDOW: Duration = Duration::from_secs(20);
/// So many windows in a row must each have a higher low than the one before.
const RISES: u32 = 3;
/// One WAL segment.
const NOTABLE_GROWTH: u64 = 16 << 20;

#[derive(Default)]
pub struct Retention {
    /// When the present window began, and its lowest sample.
    window: Option<(Instant, u64)>,
    last_low: Option<u64>,
    windows: u32,
    rises: u32,
    growth: u64,
}

impl Retention {
    /// Whether the lack of a warning means anything yet.
    pub fn has_seen_enough(&self) -> bool {
        self.windows > RISES
    }

    /// Takes a sample, and says what is wrong if anything is.
    pub fn warning(&mut self, now: Instant, retained: u64, slot: &str) -> Option<String> {
        let (began, low) = self.window.get_or_insert((now, retained));
        *low = retained.min(*low);
        if now - *began >= WINDOW {
            let low = *low;
            match self.last_low.replace(low) {
                Some(last) if low > last => (self.rises, self.growth) = (self.rises + 1, self.growth + low - last),
                Some(last) if low == last => {}
                _ => (self.rises, self.growth) = (0, 0),
            }
            (self.window, self.windows) = (None, self.windows + 1);
        }
        (self.rises >= RISES && self.growth >= NOTABLE_GROWTH).then(|| {
            format!(
                "slot \"{slot}\" retains {} MB of WAL, and that keeps growing. Look for a full disk store here, or a \
                 transaction that stays open at the source; max_slot_wal_keep_size limits it there.",
                retained >> 20
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(megabytes_at: impl Fn(u64) -> u64) -> Vec<bool> {
        let (start, mut retention) = (Instant::now(), Retention::default());
        let sample = |second| retention.warning(start + Duration::from_secs(second), megabytes_at(second) << 20, "s");
        (0..600).map(sample).map(|warning| warning.is_some()).collect()
    }

    #[test]
    fn a_busy_slot_that_keeps_up_is_left_alone() {
        assert!(!warnings(|second| (150 + second % 15 * 10).min(second * 10)).contains(&true));
    }

    #[test]
    fn growth_is_alerted_until_the_slot_moves_on() {
        let warnings = warnings(|second| if second < 300 { second } else { 1 });
        assert!(warnings[100..300].iter().all(|&warned| warned) && !warnings[340..].contains(&true));
    }
}
