//! The exchanges that precede all other requests on a socket: versions, and the SASL login.

use std::sync::Arc;
use std::time::Instant;

use kafka_core::config::ClientConfig;
use kafka_core::security::Secret;
use kafka_core::security::sasl::{self, Round, Sasl};
use kafka_core::wire::{self, Greeting, Versions};
use kafka_core::{Reason, Result};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::Endpoint;
use super::writer::Writer;
use crate::off_thread;
use crate::security::Credentials;

/// The version of the handshake after which a login travels in requests, not as bare bytes.
const HANDSHAKE_VERSION: i16 = 1;

/// A login that the broker wants repeated (KIP-368).
pub struct Session {
    pub renew_at: Instant,
    login: Login,
}

struct Login {
    config: Arc<ClientConfig>,
    credentials: Arc<Credentials>,
    version: i16,
}

/// `token` is for OAUTHBEARER.
pub async fn greet(
    writer: &mut Writer,
    endpoint: &Endpoint,
    token: Option<Secret>,
) -> Result<(Versions, Option<Session>)> {
    let Endpoint { config, credentials, expected, .. } = endpoint.clone();
    let mut session = None;
    if config.security.sasl.is_some() {
        // A broker checks the cluster and the node only after the login, so we ask twice.
        let version =
            negotiate(writer, Greeting::new(None)).await?.of::<SaslAuthenticateRequest>()?;
        session = Login { config, credentials, version }.perform(writer, token).await?;
    }
    let expected = expected.as_ref().map(|(cluster, node)| (cluster.as_str(), *node));
    let versions = negotiate(writer, Greeting::new(expected)).await?;
    if endpoint.config.security.sasl.is_none()
        && endpoint.credentials.was_snubbed()
        && versions.of::<SaslHandshakeRequest>().is_ok()
    {
        let probe = writer.call(HANDSHAKE_VERSION, &SaslHandshakeRequest::default()).await;
        // A server that cannot bear the question is not asked again.
        endpoint.credentials.set_snubbed(false);
        sasl::check_open(&probe?).inspect_err(|_| endpoint.credentials.set_snubbed(true))?;
    }
    Ok((versions, session))
}

async fn negotiate(writer: &mut Writer, mut greeting: Greeting) -> Result<Versions> {
    loop {
        let (version, request) = greeting.request();
        let response = writer.call(version, request).await?;
        if let Some(versions) = greeting.handle(&response)? {
            return Ok(versions);
        }
    }
}

impl Session {
    /// The broker answers in order, so it finishes the requests in flight first.
    pub async fn renew(self, writer: &mut Writer) -> Result<Option<Self>> {
        let token = self.login.credentials.token().await?;
        self.login.perform(writer, token).await
    }
}

impl Login {
    async fn perform(self, writer: &mut Writer, token: Option<Secret>) -> Result<Option<Session>> {
        let Some(sasl) = &self.config.security.sasl else { return Ok(None) };
        let outcome = exchange(writer, sasl, self.version, token).await;
        if outcome.as_ref().is_err_and(|error| error.reason == Reason::Authentication) {
            self.credentials.refused();
        }
        Ok(outcome?.map(|renew_at| Session { renew_at, login: self }))
    }
}

/// Returns when to log in again, if the session ends.
async fn exchange(
    writer: &mut Writer,
    sasl: &Sasl,
    version: i16,
    token: Option<Secret>,
) -> Result<Option<Instant>> {
    let handshake = SaslHandshakeRequest::default().with_mechanism(wire::text(sasl.mechanism()));
    sasl.check_handshake(&writer.call(HANDSHAKE_VERSION, &handshake).await?)?;
    let mut round = sasl.first_round(token.as_ref())?;
    loop {
        let Round { message, expecting } = round;
        let asked = Instant::now();
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let response = writer.call(version, &request).await?;
        let lifetime = response.session_lifetime_ms;
        // A refusal is handled on the spot, before the hang-up that follows it is seen.
        let next = match expecting.derives_a_key() && response.error_code == 0 {
            true => off_thread(move || expecting.handle(&response)).await?,
            false => expecting.handle(&response)?,
        };
        match next {
            Some(next) => round = next,
            None => return Ok(sasl::renewal(lifetime, asked, Instant::now())),
        }
    }
}
