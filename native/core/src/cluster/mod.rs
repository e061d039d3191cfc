//! What a client knows of its cluster: brokers, topics and leaders.

mod address;
mod hints;
mod metadata;
mod offsets;
#[cfg(test)]
pub mod testing;
mod vacancies;

pub use address::Address;
pub use metadata::{Hint, Interest, Leader, Metadata, PartitionInfo, TopicInfo};
pub use offsets::{OffsetQuery, list_offsets_request, listed_offsets};
pub use vacancies::Vacancies;

/// A broker's id.
pub type NodeId = i32;
