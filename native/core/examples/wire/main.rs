//! The least that a client can do, as a ceiling for the benchmark. It uses none of this crate.
//!
//! Arguments: `consume` or `produce`, `HOST:PORT`, `TOPIC`, and the numbers that the mode asks for.

mod consume;
mod produce;
mod socket;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [mode, server, topic, numbers @ ..] = &arguments[..] else { Err("too few arguments")? };
    let topic = TopicName(StrBytes::from(topic.clone()));
    let numbers: Vec<i32> = numbers.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
    match mode.as_str() {
        "consume" => consume::run(server, &topic, &numbers),
        "produce" => produce::run(server, &topic, &numbers),
        _ => Err("an unknown mode")?,
    }
}
