//! What the engine tells Logger and telemetry.

use std::time::Duration;

use crate::{Error, TopicPartition};

/// One telemetry event, with a log line if a person should know of it too.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The last atom of the event's name.
    pub event: &'static str,
    pub measurements: Vec<(&'static str, Value)>,
    pub metadata: Vec<(&'static str, Value)>,
    pub log: Option<(Level, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i64),
    Text(String),
    Atom(&'static str),
    /// Arrives in the VM's native time unit.
    Duration(Duration),
    Partitions(Vec<TopicPartition>),
    Error(Error),
}

impl Report {
    pub fn new(event: &'static str) -> Self {
        Self { event, measurements: Vec::new(), metadata: Vec::new(), log: None }
    }

    /// Trouble that the client lives through. `outlook` says what it does next.
    pub fn trouble(level: Level, error: Error, outlook: &str) -> Self {
        let line = format!("{}; {outlook}", error.message.trim_end_matches('.'));
        Self::new("error").with("error", Value::Error(error)).log(level, line)
    }

    pub fn measure(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.measurements.push((name, value.into()));
        self
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.metadata.push((name, value.into()));
        self
    }

    pub fn at(self, partition: &TopicPartition) -> Self {
        self.with("topic", partition.topic.to_string()).with("partition", partition.partition)
    }

    pub fn log(self, level: Level, line: impl Into<String>) -> Self {
        Self { log: Some((level, line.into())), ..self }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Integer(count as i64)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        Self::Duration(duration)
    }
}
