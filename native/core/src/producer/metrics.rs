//! The producer's figures, under the Java client's names. They cover its whole life.

use std::time::Instant;

use super::flight::Flight;

/// A name and its value, which is `None` for the mean or the maximum of nothing.
pub type Metric = (&'static str, Option<f64>);

#[derive(Debug, Default)]
pub struct Metrics {
    pub errors: usize,
    pub retries: usize,
    pub splits: usize,
    batch_size: Samples,
    records_per_request: Samples,
    latency_ms: Samples,
}

#[derive(Debug, Default)]
struct Samples {
    count: u64,
    sum: f64,
    max: Option<f64>,
}

impl Samples {
    fn add(&mut self, sample: f64) {
        self.count += 1;
        self.sum += sample;
        self.max = Some(self.max.map_or(sample, |max| max.max(sample)));
    }

    fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

impl Metrics {
    pub fn sent(&mut self, flight: &Flight) {
        let batches = flight.parts.iter().map(|part| &part.records);
        batches.clone().for_each(|batch| self.batch_size.add(batch.size() as f64));
        self.records_per_request.add(batches.map(|batch| batch.len() as f64).sum());
    }

    pub fn answered(&mut self, flight: &Flight, now: Instant) {
        self.latency_ms.add((now - flight.sent).as_secs_f64() * 1e3);
    }

    pub fn list(&self, buffer_size: usize, buffer_used: usize) -> Vec<Metric> {
        let (requests, responses) = (self.records_per_request.count, self.latency_ms.count);
        vec![
            ("record-send-total", Some(self.records_per_request.sum)),
            ("record-error-total", Some(self.errors as f64)),
            ("record-retry-total", Some(self.retries as f64)),
            ("batch-split-total", Some(self.splits as f64)),
            ("batch-size-avg", self.batch_size.mean()),
            ("batch-size-max", self.batch_size.max),
            ("records-per-request-avg", self.records_per_request.mean()),
            ("request-total", Some(requests as f64)),
            ("response-total", Some(responses as f64)),
            ("requests-in-flight", Some((requests - responses) as f64)),
            ("request-latency-avg", self.latency_ms.mean()),
            ("request-latency-max", self.latency_ms.max),
            ("buffer-total-bytes", Some(buffer_size as f64)),
            ("buffer-available-bytes", Some(buffer_size.saturating_sub(buffer_used) as f64)),
        ]
    }
}
