//! Carries reports to a client's owner, and keeps lasting trouble from flooding the log.

use std::collections::HashSet;
use std::sync::Arc;

use kafka_core::Report;
use parking_lot::Mutex;

/// Use it only on our own threads.
#[derive(Clone)]
pub struct Reporter {
    sink: Arc<dyn Fn(Report) + Send + Sync>,
    troubled: Arc<Mutex<HashSet<String>>>,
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
        if self.troubled.lock().insert(subject) {
            self.report(report);
        }
    }

    /// Returns whether trouble with `subject` had been reported.
    pub fn resolve(&self, subject: &str) -> bool {
        self.troubled.lock().remove(subject)
    }
}
