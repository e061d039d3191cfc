//! The Kafka protocol below any one API: frames, headers, versions and error codes.

mod api;
mod codes;
mod frames;
mod message;
mod pipeline;
mod versions;
mod wording;

pub use api::Api;
pub use codes::{Recovery, check};
pub use frames::Frames;
pub use message::{Request, decode, decode_response, encode, millis, text};
pub use pipeline::Pipeline;
pub use versions::{Greeting, Versions};
pub use wording::wording;
