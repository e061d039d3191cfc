//! Seeded properties of the assignors and of whole groups, and the bytes that other clients see.

mod assignors;
mod classic_coordinator;
mod coordinator;
mod formats;
mod kip848_coordinator;
mod membership;
mod world;
