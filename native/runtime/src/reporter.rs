//! Carries reports to a client's owner, and keeps lasting trouble from flooding the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_core::Report;
use parking_lot::Mutex;

/// The least time between two reports of trouble whose end nothing marks.
const QUIET: Duration = Duration::from_secs(300);

/// Use it only on our own threads.
#[derive(Clone)]
pub struct Reporter {
    sink: Arc<dyn Fn(Report) + Send + Sync>,
    /// When each subject was last reported.
    troubled: Arc<Mutex<HashMap<String, Instant>>>,
}

impl Reporter {
    pub fn new(sink: impl Fn(Report) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), troubled: Arc::default() }
    }

    pub fn report(&self, report: Report) {
        (self.sink)(report);
    }

    /// Reports trouble with `subject`, unless that was done since it was last resolved.
    pub fn once(&self, subject: String, report: Report) {
        self.at_most_every(Duration::MAX, subject, report);
    }

    /// Reports trouble with `subject`, unless that was done in the last few minutes.
    pub fn seldom(&self, subject: String, report: Report) {
        self.at_most_every(QUIET, subject, report);
    }

    /// Returns whether trouble with `subject` had been reported.
    pub fn resolve(&self, subject: &str) -> bool {
        self.troubled.lock().remove(subject).is_some()
    }

    fn at_most_every(&self, interval: Duration, subject: String, report: Report) {
        let mut troubled = self.troubled.lock();
        if troubled.get(&subject).is_none_or(|last| last.elapsed() >= interval) {
            troubled.insert(subject, Instant::now());
            drop(troubled);
            self.report(report);
        }
    }
}
