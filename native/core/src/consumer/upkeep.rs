//! The checks that the fetcher makes by the clock.

use std::time::{Duration, Instant};

use super::{Fetcher, Output};
use crate::{Level, Report};

const INTERVAL: Duration = Duration::from_secs(1);

/// A buffer that is needed less often than this costs next to nothing to get anew.
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// How much longer an idle consumer waits for a parked fetch to wake it anyway.
const MOST_SLACK: Duration = Duration::from_secs(2);

impl Fetcher {
    pub(super) fn upkeep_deadline(&self) -> Instant {
        if !self.idle {
            return self.next_upkeep.min(self.next_sweep);
        }
        let slack = self.config.idle_fetch_wait.min(MOST_SLACK);
        // A stuck ack must be reported on time, before a pipeline delivers its record again.
        self.next_upkeep + if self.awaits_acks { Duration::ZERO } else { slack }
    }

    pub(super) fn upkeep(&mut self, now: Instant) {
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.pool().sweep();
        }
        if now < self.next_upkeep {
            return;
        }
        self.next_upkeep = now + INTERVAL;
        // A frozen broker closes no socket. Its partitions move long before a request times out.
        let waits = self.flights.values().map(|flight| flight.max_wait);
        let patience = waits.fold(self.config.fetch_max_wait, Duration::max) + INTERVAL;
        let overdue = |asked: Option<Instant>| asked.is_some_and(|asked| asked + patience < now);
        // A partition may also be waiting for a lane that such a broker holds.
        if self.partitions.values().any(|it| it.request.is_some() && overdue(it.asked))
            || self.flights.values().any(|flight| overdue(Some(flight.sent_at)))
        {
            self.outputs.push_back(Output::RefreshMetadata);
        }
        self.free_memory(now);
        self.report_stuck_acks(now);
    }

    fn free_memory(&mut self, now: Instant) {
        let lingers = |time: Option<Instant>| time.is_none_or(|time| time + INTERVAL <= now);
        self.idle = self.partitions.values().all(|it| lingers(it.served));
        let lingering = self.partitions.values_mut().filter(|it| it.attached && lingers(it.served));
        self.budget.detach(&mut Vec::from_iter(lingering));
        if self.idle {
            self.pool().release_spare();
        }
    }

    fn report_stuck_acks(&mut self, now: Instant) {
        self.awaits_acks = false;
        for (name, partition) in &mut self.partitions {
            let queue = partition.queue.lock();
            let Some(age) = queue.ledger().oldest().map(|at| now - at) else { continue };
            self.awaits_acks = true;
            let Some(offset) = queue.ledger().committable().map(|it| it.offset) else { continue };
            if age >= self.options.stuck_after && partition.stuck.replace(offset) != Some(offset) {
                let line = format!(
                    "{name} offset {offset} has gone unacked for {age:.0?}; \
                     nothing past it can be committed"
                );
                let report =
                    Report::new("stuck").at(name).with("offset", offset).measure("duration", age);
                self.outputs.push_back(Output::Report(report.log(Level::Warning, line)));
            }
        }
    }
}
