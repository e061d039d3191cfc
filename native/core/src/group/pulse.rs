//! When to send a heartbeat, and when the session must be taken for over.

use std::time::{Duration, Instant};

/// The shortest gap between heartbeats in a hurry.
const SHORTEST_GAP: Duration = Duration::from_millis(20);

pub struct Pulse {
    pub interval: Duration,
    pub session: Duration,
    pub next: Instant,
    /// When the coordinator last showed that it counts us as a member.
    heard: Instant,
    hurried: Option<Instant>,
}

impl Pulse {
    pub fn new(interval: Duration, session: Duration, now: Instant) -> Self {
        Self { interval, session, next: now, heard: now, hurried: None }
    }

    pub fn confirm(&mut self, now: Instant) {
        let hurry = self.hurried.map(|since| now - since).filter(|&age| age < self.interval * 2);
        let gap = hurry.map(|age| (age / 2).min(self.interval / 10).max(SHORTEST_GAP));
        self.heard = now;
        self.next = now + gap.map_or(self.interval, |gap| gap.min(self.interval));
    }

    /// Beats faster for two intervals. A member learns that another has released a partition only
    /// from its own next heartbeat, and the partition waits until then.
    pub fn hurry(&mut self, now: Instant) {
        self.hurried = Some(now);
    }

    /// Time for which the coordinator held a request of ours does not count against the session.
    pub fn excuse(&mut self, parked: Duration) {
        self.heard += parked;
    }

    pub fn expiry(&self) -> Instant {
        self.heard + self.session
    }

    /// How long to wait for the coordinator's answer, leaving time to try again within the session.
    pub fn patience(&self) -> Duration {
        self.session / 2
    }
}
