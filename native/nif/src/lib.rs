//! Translates between Erlang terms and the engine.
//!
//! A NIF decodes its arguments, makes one call and encodes the result. None waits on the network.

mod admin;
mod client;
mod config;
mod consumer;
mod mailbox;
mod positions;
mod producer;
mod terms;
mod tokens;

rustler::init!("Elixir.KafkaClient.Native");
