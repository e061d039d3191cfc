//! Matches one socket's responses to its requests.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::{Error, Reason, Result};

/// The requests in flight on a socket, each with whatever `W` waits for its response.
///
/// A broker answers one request at a time, in order. So only the oldest request's clock runs.
#[derive(Debug)]
pub struct Pipeline<W> {
    next_id: i32,
    in_flight: VecDeque<(i32, Duration, W)>,
    /// When the broker could first turn to the oldest request. In the future while throttled.
    since: Instant,
}

impl<W> Pipeline<W> {
    pub fn new(now: Instant) -> Self {
        Self { next_id: 0, in_flight: VecDeque::new(), since: now }
    }

    /// Returns the correlation id for a request. One with no waiter gets no response.
    pub fn send(&mut self, waiter: Option<W>, timeout: Duration, now: Instant) -> i32 {
        let id = self.next_id;
        self.next_id = id.checked_add(1).unwrap_or(0);
        if self.in_flight.is_empty() {
            self.since = self.since.max(now);
        }
        self.in_flight.extend(waiter.map(|waiter| (id, timeout, waiter)));
        id
    }

    /// Returns the waiter that this frame answers.
    pub fn receive(&mut self, frame: &[u8], now: Instant) -> Result<W> {
        let id = frame.first_chunk().map(|&id| i32::from_be_bytes(id));
        let expected = self.in_flight.front().is_some_and(|&(oldest, ..)| Some(oldest) == id);
        let answered = expected.then(|| self.in_flight.pop_front()).flatten();
        self.since = self.since.max(now);
        answered
            .map(|(.., waiter)| waiter)
            .ok_or_else(|| Error::new(Reason::Protocol, "a response matches no request"))
    }

    /// Notes that the broker ignores this socket for a while.
    pub fn throttle(&mut self, time: Duration, now: Instant) {
        self.since = self.since.max(now + time);
    }

    pub fn throttled_until(&self, now: Instant) -> Option<Instant> {
        (self.since > now).then_some(self.since)
    }

    /// When the oldest request times out.
    pub fn deadline(&self) -> Option<Instant> {
        self.in_flight.front().map(|&(_, timeout, _)| self.since + timeout)
    }

    /// Since when nothing has been in flight.
    pub fn idle_since(&self) -> Option<Instant> {
        self.in_flight.is_empty().then_some(self.since)
    }

    /// The waiters that a closed socket leaves unanswered.
    pub fn abandon(&mut self) -> Vec<W> {
        self.in_flight.drain(..).map(|(.., waiter)| waiter).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn responses_must_come_in_request_order() {
        let now = Instant::now();
        let mut pipeline = Pipeline::new(now);
        let ids = [Some('a'), None, Some('b')].map(|waiter| pipeline.send(waiter, SECOND, now));
        assert!(pipeline.receive(&ids[2].to_be_bytes(), now).is_err());
        assert_eq!(pipeline.receive(&ids[0].to_be_bytes(), now), Ok('a'));
        assert_eq!(pipeline.receive(&ids[2].to_be_bytes(), now), Ok('b'));
        assert!(pipeline.receive(&ids[2].to_be_bytes(), now).is_err());
    }

    #[test]
    fn throttling_holds_requests_and_extends_their_timeouts() {
        let now = Instant::now();
        let mut pipeline = Pipeline::new(now);
        pipeline.send(Some(()), SECOND, now);
        pipeline.throttle(5 * SECOND, now);
        assert_eq!(pipeline.throttled_until(now), Some(now + 5 * SECOND));
        assert_eq!(pipeline.deadline(), Some(now + 6 * SECOND));
    }
}
