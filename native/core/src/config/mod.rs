//! Settings, read from Java's configuration keys.
//!
//! The table in `keys` says what becomes of each key. `params` checks a user's pairs against it,
//! `read` fills the typed `settings`, and `reference` prints it as a page of the manual.

mod jaas;
mod key;
mod keys;
mod params;
mod read;
#[cfg(test)]
mod reference;
mod security;
mod settings;
#[cfg(test)]
mod tests;

pub use settings::*;
