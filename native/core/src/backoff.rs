//! Waits between tries.

use std::time::{Duration, Instant};

/// A wait that doubles with each failure, up to a cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The wait after this many failures in a row. Jitter keeps clients from retrying in step.
    pub fn delay(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        let wait = self.first.saturating_mul(1 << doublings.min(20)).min(self.max);
        wait.mul_f64(0.8 + 0.2 * fastrand::f64())
    }
}

/// When something that has been failing may be tried again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retry {
    failures: u32,
    not_before: Option<Instant>,
}

impl Retry {
    pub fn failed(&mut self, backoff: &Backoff, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.not_before = Some(now + backoff.delay(self.failures));
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// The end of the wait, if it is still running.
    pub fn waits_until(&self, now: Instant) -> Option<Instant> {
        self.not_before.filter(|&end| end > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_cap() {
        let ms = Duration::from_millis;
        let backoff = Backoff { first: ms(100), max: ms(1000) };
        for (failures, most) in [(0, 0), (1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)]
        {
            assert!((ms(most * 8 / 10)..=ms(most)).contains(&backoff.delay(failures)));
        }
    }
}
