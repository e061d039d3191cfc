//! Notices partitions that stay without a leader, since nothing fails while they wait.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::{Interest, Metadata};
use crate::{Error, Level, Reason, Report, TopicPartition};

/// An election is over well within this, if any replica can win it.
const PATIENCE: Duration = Duration::from_secs(5);

/// When each partition without a leader is to be reported. `None` once it has been.
#[derive(Debug, Default)]
pub struct Vacancies(BTreeMap<TopicPartition, Option<Instant>>);

impl Vacancies {
    /// Takes in fresh metadata. Partitions that fall due together share one warning, and none is
    /// in another until it has had a leader again.
    pub fn update(
        &mut self,
        metadata: &Metadata,
        interest: &Interest,
        now: Instant,
    ) -> Option<Report> {
        let due = |partition: &_| self.0.get(partition).copied().unwrap_or(Some(now + PATIENCE));
        self.0 = metadata.leaderless(interest).map(|it| (it.clone(), due(&it))).collect();

        let mut overdue = (self.0.iter_mut())
            .filter_map(|(partition, due)| due.take_if(|due| *due <= now).map(|_| partition));
        let first = overdue.next()?;
        let others = match overdue.count() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        let message = format!(
            "{first}{others} has had no leader for {PATIENCE:?}; \
             check that a broker with an in-sync replica is running"
        );
        let error = Error::new(Reason::Broker(ResponseError::LeaderNotAvailable), message);
        let error = Error { partition: Some(first.clone()), ..error };
        Some(Report::trouble(Level::Warning, error, "still waiting"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::{interest, update};

    #[test]
    fn each_long_spell_without_a_leader_gets_one_warning() {
        let (mut vacancies, mut metadata) = (Vacancies::default(), Metadata::default());
        let began = Instant::now();
        for (second, leaders, expected) in [
            (0, [-1, 1, 1], None),
            (4, [1, -1, -1], None),
            (8, [-1, -1, -1], None),
            (9, [1, -1, -1], Some("topic orders partition 1 (and 1 more) has had no leader")),
            (600, [1, -1, 1], None),
            (601, [1, -1, -1], None),
            (606, [1, -1, -1], Some("topic orders partition 2 has had no leader")),
        ] {
            update(&mut metadata, 1, &leaders.map(|leader| (leader, 0)));
            let now = began + Duration::from_secs(second);
            let log = vacancies.update(&metadata, &interest(), now).and_then(|it| it.log);
            let line = log.as_ref().and_then(|(_, line)| line.split(" for ").next());
            assert_eq!(line, expected, "at {second}");
        }
    }
}
