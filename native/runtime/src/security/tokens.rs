//! Keeps an OAUTHBEARER token fresh, so that only a client's first login waits for the provider.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kafka_core::security::Secret;
use kafka_core::security::sasl::{Bearer, Token};
use kafka_core::{Error, Level, Reason, Report, Result};
use tokio::select;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::{Reporter, Tasks, sleep_until};

const SUBJECT: &str = "the token provider";

/// Spares a provider that keeps returning one token until the moment it expires.
const LEAST_INTERVAL: Duration = Duration::from_millis(250);

pub struct Tokens {
    shared: Arc<Shared>,
    refresher: OnceLock<Tasks<()>>,
}

struct Shared {
    bearer: Bearer,
    reporter: Reporter,
    latest: watch::Sender<Latest>,
    doubted: Notify,
}

#[derive(Default)]
struct Latest {
    token: Option<Token>,
    /// Why the last call to the provider failed, if it did.
    failure: Option<Error>,
}

impl Tokens {
    pub fn new(bearer: Bearer, reporter: Reporter) -> Self {
        let shared =
            Shared { bearer, reporter, latest: Default::default(), doubted: Notify::new() };
        Self { shared: Arc::new(shared), refresher: OnceLock::new() }
    }

    pub async fn current(&self) -> Result<Secret> {
        self.refresher.get_or_init(|| {
            let mut tasks = Tasks::default();
            tasks.spawn(self.shared.clone().refresh());
            tasks
        });
        let mut latest = self.shared.latest.subscribe();
        loop {
            match &*latest.borrow_and_update() {
                Latest { token: Some(token), .. } if token.expires_at > Instant::now() => {
                    return Ok(token.value.clone());
                }
                // No broker has refused anything, and the next call to the provider may succeed.
                Latest { failure: Some(error), .. } => {
                    return Err(Error { reason: Reason::Unreachable, ..error.clone() });
                }
                _ => {}
            }
            latest.changed().await.map_err(|_| Error::new(Reason::Panic, "no token will come"))?;
        }
    }

    /// Asks for a new token ahead of time.
    pub fn doubt(&self) {
        self.shared.doubted.notify_waiters();
    }
}

impl Shared {
    async fn refresh(self: Arc<Self>) {
        // Calls in a row that failed, or whose token a broker refused.
        let mut setbacks = 0u32;
        loop {
            let fetched = self.fetch().await;
            let earliest = Instant::now() + LEAST_INTERVAL;
            let doubted = self.doubted.notified();
            let served = match self.publish(fetched) {
                None => false,
                refresh_at => select! {
                    () = sleep_until(refresh_at) => true,
                    () = doubted => false,
                },
            };
            setbacks = if served { 0 } else { setbacks.saturating_add(1) };
            sleep(self.bearer.backoff.delay(setbacks)).await;
            sleep_until(Some(earliest)).await;
        }
    }

    async fn fetch(&self) -> Result<Token> {
        let Bearer { provider, timeout: limit, .. } = &self.bearer;
        let (reply, answer) = oneshot::channel();
        if let Some(provider) = provider {
            provider.0(*limit, Box::new(move |answer| _ = reply.send(answer)));
        }
        let answer = match timeout(*limit, answer).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err("was not called; is the :kafka_client application running?".into()),
            Err(_) => Err(format!("did not return within {limit:?} (sasl.login.read.timeout.ms)")),
        };
        self.bearer.admit(answer, Instant::now())
    }

    /// Returns when to refresh, if there is a new token. The last one serves until it expires.
    fn publish(&self, fetched: Result<Token>) -> Option<Instant> {
        match fetched {
            Ok(token) => {
                self.reporter.resolve(SUBJECT);
                let refresh_at = token.refresh_at;
                self.latest.send_replace(Latest { token: Some(token), failure: None });
                Some(refresh_at)
            }
            Err(error) => {
                let report = Report::trouble(Level::Error, error.clone(), "still trying");
                self.reporter.once(SUBJECT.to_owned(), report);
                self.latest.send_modify(|latest| latest.failure = Some(error));
                None
            }
        }
    }
}
