//! Settings, read from Java's configuration keys.

mod settings;

pub use settings::*;
