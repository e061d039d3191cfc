//! Agrees with a broker on the version of each API.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{Message, VersionRange};

use super::{Api, check, text};
use crate::cluster::NodeId;
use crate::{Error, Reason, Result};

/// What the broker behind one socket speaks.
#[derive(Clone, Debug, Default)]
pub struct Versions(HashMap<i16, VersionRange>);

impl Versions {
    /// The highest version of this API that both sides have.
    pub fn of<A: Api>(&self) -> Result<i16> {
        let common = self.0.get(&(A::KEY as i16)).map(|theirs| theirs.intersect(&A::VERSIONS));
        common.filter(|range| !range.is_empty()).map(|range| range.max).ok_or_else(|| {
            let message = format!("the broker offers no version of {:?} that we speak", A::KEY);
            Error::new(Reason::Unsupported, message)
        })
    }
}

/// The ApiVersions exchange that opens a socket. Send each request until a response settles it.
#[derive(Debug)]
pub struct Greeting {
    version: i16,
    request: ApiVersionsRequest,
}

impl Greeting {
    /// `expected` is the cluster and node that we mean to reach, which the broker checks.
    pub fn new(expected: Option<(&str, NodeId)>) -> Self {
        let request = ApiVersionsRequest::default()
            // Brokers refuse an underscore here.
            .with_client_software_name(text("elixir-kafka-client"))
            .with_client_software_version(text(env!("CARGO_PKG_VERSION")))
            .with_cluster_id(expected.map(|(cluster, _)| text(cluster)))
            .with_node_id(expected.map_or(-1, |(_, node)| node));
        Self { version: ApiVersionsRequest::VERSIONS.max, request }
    }

    pub fn request(&self) -> (i16, &ApiVersionsRequest) {
        (self.version, &self.request)
    }

    pub fn handle(&mut self, response: &ApiVersionsResponse) -> Result<Option<Versions>> {
        let range = |min, max| VersionRange { min, max };
        let apis = response.api_keys.iter();
        let offered = apis.map(|api| (api.api_key, range(api.min_version, api.max_version)));
        let offered: HashMap<_, _> = offered.collect();
        match check(response.error_code) {
            Ok(()) => Ok(Some(Versions(offered))),
            Err(ResponseError::UnsupportedVersion) if self.version > 0 => {
                let theirs = offered.get(&(ApiKey::ApiVersions as i16));
                self.version = theirs.map_or(0, |range| range.max).clamp(0, self.version - 1);
                Ok(None)
            }
            Err(ResponseError::RebootstrapRequired) => {
                Err(Error::new(Reason::Unreachable, "another broker now has this address"))
            }
            Err(code) => Err(code.into()),
        }
    }
}
