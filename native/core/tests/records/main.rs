//! The batch reader and writer, through their public interface.

mod bad_input;
mod chunks;
mod formats;
mod logs;
mod reading;
mod transactions;
mod writing;
