//! The one table of Java's configuration keys.

mod client;
mod consumer;
mod producer;
mod security;

pub use self::security::LOOKALIKES;
use super::key::{Key, Role, Section};

const EVERY_ROLE: &[Role] = &[Role::Consumer, Role::Producer, Role::Admin];

pub const TABLE: &[Section] = &[
    Section { title: "Every client", roles: EVERY_ROLE, keys: client::KEYS },
    Section { title: "Consumer", roles: &[Role::Consumer], keys: consumer::KEYS },
    Section { title: "Consumer groups", roles: &[Role::Consumer], keys: consumer::GROUP_KEYS },
    Section { title: "Producer", roles: &[Role::Producer], keys: producer::KEYS },
    Section { title: "Admin", roles: &[Role::Admin], keys: client::ADMIN_KEYS },
    Section { title: "TLS", roles: EVERY_ROLE, keys: security::TLS_KEYS },
    Section { title: "SASL", roles: EVERY_ROLE, keys: security::SASL_KEYS },
];

pub fn keys_of(role: Role) -> impl Iterator<Item = &'static Key> {
    let sections = TABLE.iter().filter(move |section| section.roles.contains(&role));
    sections.flat_map(|section| section.keys)
}
