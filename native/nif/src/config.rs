//! Parses a client's settings into a resource, which is the only place that keeps its secrets.

use kafka_core::Result;
use kafka_core::config::{ClientConfig, ConsumerConfig, ProducerConfig};
use kafka_core::security::sasl::Sasl;
use kafka_runtime::security::Stores;
use rustler::{NifUnitEnum, Resource, ResourceArc, Term};

use crate::tokens;

pub enum Config {
    Consumer(ConsumerConfig),
    Producer(ProducerConfig),
    Admin(ClientConfig),
}

#[rustler::resource_impl]
impl Resource for Config {}

// It never changes once it is made.
impl std::panic::RefUnwindSafe for Config {}

#[derive(NifUnitEnum)]
enum Role {
    Consumer,
    Producer,
    Admin,
}

impl Config {
    fn parse(role: Role, pairs: &[(String, String)]) -> Result<(Self, Vec<String>)> {
        match role {
            Role::Consumer => ConsumerConfig::parse(pairs).map(|(it, w)| (Self::Consumer(it), w)),
            Role::Producer => ProducerConfig::parse(pairs).map(|(it, w)| (Self::Producer(it), w)),
            Role::Admin => ClientConfig::parse(pairs).map(|(it, w)| (Self::Admin(it), w)),
        }
    }

    fn client(&mut self) -> &mut ClientConfig {
        match self {
            Self::Consumer(ConsumerConfig { client, .. })
            | Self::Producer(ProducerConfig { client, .. })
            | Self::Admin(client) => client,
        }
    }
}

/// Returns the resource and the warnings, or a message. It reads the stores, so that a wrong path
/// or password fails the start.
#[rustler::nif(schedule = "DirtyIo")]
fn config_new(
    role: Role,
    pairs: Vec<(String, String)>,
    token_provider: Term,
) -> Result<(ResourceArc<Config>, Vec<String>), String> {
    let (mut config, warnings) = Config::parse(role, &pairs).map_err(|error| error.message)?;
    let security = &mut config.client().security;
    if let Some(tls) = &security.tls {
        Stores::new(tls.clone()).load().map_err(|error| error.message)?;
    }
    if let Some(Sasl::Bearer(bearer)) = &mut security.sasl {
        bearer.provider = Some(tokens::provider(token_provider));
    }
    Ok((ResourceArc::new(config), warnings))
}
