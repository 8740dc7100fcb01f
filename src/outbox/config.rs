//! An endpoint's settings, as its owner gives them and as they are stored.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{
    error::{OutboxError, Result, require},
    event_type,
    id::EndpointId,
    secret::{NewSecret, OVERLAP, Secrets},
    url::UrlPolicy,
};
use crate::{
    crypto::cipher::{Cipher, Unopened},
    error::StoreError,
    scheme::KeyFormat,
    store::sql::outbox::EndpointRecord,
    util::text::{trim, trim_quotes},
};

const DEFAULT_CONCURRENCY: usize = 32;
const MAX_CONCURRENCY: usize = 1024;
const MAX_DESCRIPTION: usize = 4096;
const MAX_RATE_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// The settings of an endpoint, to [add](super::Outbox::add) or [change](super::EndpointHandle::update).
/// They are checked when they are saved.
#[derive(Clone)]
#[must_use]
pub struct EndpointConfig {
    pub(super) stored: Config,
    new_secret: Option<NewSecret>,
}

/// Everything about an endpoint. It is stored encrypted.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Config {
    pub(super) settings: Settings,
    /// The value of each of the settings' headers.
    pub(super) header_values: Vec<Zeroizing<String>>,
    pub(super) secrets: Secrets,
}

/// What can be seen of an endpoint without the key. It is stored a second time, as plain JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) url: String,
    pub(super) description: String,
    pub(super) patterns: Vec<String>,
    pub(super) header_names: Vec<String>,
    pub(super) scheme: String,
    pub(super) concurrency: usize,
    pub(super) rate: Option<Rate>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Rate {
    pub(super) attempts: u32,
    pub(super) period: Duration,
}

impl EndpointConfig {
    /// An endpoint at this URL that gets every type, signed under Standard Webhooks with a generated secret.
    pub fn new(url: impl Into<String>) -> Self {
        let settings = Settings {
            url: url.into(),
            description: String::new(),
            patterns: Vec::new(),
            header_names: Vec::new(),
            scheme: "standard".into(),
            concurrency: DEFAULT_CONCURRENCY,
            rate: None,
        };
        let stored = Config { settings, header_values: Vec::new(), secrets: Secrets::default() };
        Self { stored, new_secret: None }
    }

    /// Sets the URL.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.stored.settings.url = url.into();
        self
    }

    /// Sets a note for people, of up to 4 KiB.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.stored.settings.description = description.into();
        self
    }

    /// Sets which messages it gets. A pattern is a type such as `invoice.paid`, the start of types such
    /// as `invoice.*`, or `*`. With none, it gets every type.
    pub fn event_types(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.stored.settings.patterns = patterns.into_iter().map(Into::into).collect();
        self
    }

    /// Sends this header with every attempt, in place of any of that name. Its value is stored encrypted,
    /// and cannot be read back.
    pub fn header(self, name: &str, value: &str) -> Self {
        let mut config = self.without_header(name);
        config.stored.settings.header_names.push(trim(name).to_ascii_lowercase());
        config.stored.header_values.push(Zeroizing::new(trim(value).into()));
        config
    }

    /// Stops sending this header.
    pub fn without_header(mut self, name: &str) -> Self {
        let Config { settings: Settings { header_names, .. }, header_values, .. } =
            &mut self.stored;
        if let Some(index) =
            header_names.iter().position(|own| own.eq_ignore_ascii_case(trim(name)))
        {
            header_names.remove(index);
            header_values.remove(index);
        }
        self
    }

    /// Sets how many attempts each process has under way here at once, up to 1,024. The default is 32.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.stored.settings.concurrency = concurrency;
        self
    }

    /// Spaces attempts evenly, so that all replicas together begin at most this many in each `period`.
    pub fn rate_limit(mut self, attempts: u32, period: Duration) -> Self {
        self.stored.settings.rate = Some(Rate { attempts, period });
        self
    }

    /// Takes the rate limit away.
    pub fn without_rate_limit(mut self) -> Self {
        self.stored.settings.rate = None;
        self
    }

    /// Signs under the scheme of this name: a [preset](crate::scheme::named), or one that the outbox
    /// [was given](super::OutboxBuilder::scheme). An id or a time that it keeps in the body is yours to write.
    pub fn scheme(mut self, name: &str) -> Self {
        self.stored.settings.scheme = trim(name).into();
        self
    }

    /// Signs with a generated Ed25519 key, as `v1a`, so that the receiver holds only the public half.
    /// On an endpoint that exists, this is a [rotation](super::EndpointHandle::rotate).
    #[cfg(feature = "ed25519")]
    pub fn key_pair(self) -> Self {
        Self { new_secret: Some(NewSecret::KeyPair), ..self }
    }

    /// Signs with this secret or `whsk_` key, as when endpoints move here from another sender. On an
    /// endpoint that exists, this is a [rotation](super::EndpointHandle::rotate).
    pub fn secret(self, secret: &str) -> Self {
        let text = Zeroizing::new(trim_quotes(secret).0.into());
        Self { new_secret: Some(NewSecret::Given(text)), ..self }
    }

    pub(super) fn of(stored: Config) -> Self {
        Self { stored, new_secret: None }
    }

    /// Has a secret generated, unless one was given.
    pub(super) fn with_first_secret(self) -> Self {
        Self { new_secret: self.new_secret.or(Some(NewSecret::Shared)), ..self }
    }

    /// Checks the settings, and spells them as they are stored. `secrets` are those that it has now.
    pub(super) fn checked(
        self,
        mut secrets: Secrets,
        format: KeyFormat,
        policy: &UrlPolicy,
    ) -> Result<Config> {
        let Config { mut settings, header_values, .. } = self.stored;
        settings.url = policy.parse(&settings.url)?.to_string();
        settings.patterns = event_type::normalized(&settings.patterns)?;
        require(
            settings.description.len() <= MAX_DESCRIPTION,
            "the description is longer than 4 KiB",
        )?;
        require(
            (1..=MAX_CONCURRENCY).contains(&settings.concurrency),
            format_args!("an endpoint's concurrency must be from 1 to {MAX_CONCURRENCY}"),
        )?;
        let is_rate = |Rate { attempts, period }| {
            attempts > 0 && !period.is_zero() && period <= MAX_RATE_PERIOD
        };
        require(
            settings.rate.is_none_or(is_rate),
            "a rate is one attempt or more, in a period of up to a day",
        )?;
        if self.new_secret.is_some() {
            secrets.rotate(self.new_secret, format, OVERLAP)?;
        }
        Ok(Config { settings, header_values, secrets })
    }
}

impl Config {
    pub(super) fn open(cipher: &Cipher, id: &str, sealed: &str) -> Result<Self> {
        let plain = cipher
            .open(id, sealed)
            .and_then(|plain| serde_json::from_slice(&plain).map_err(|_| Unopened::Altered));
        plain.map_err(|cause| {
            OutboxError::SetUp(match cause {
                Unopened::UnknownKey => {
                    format!(
                        "the outbox's key is wrong: endpoint {id} was encrypted with another key"
                    )
                }
                Unopened::Altered => {
                    format!(
                        "endpoint {id} cannot be decrypted, because its row was changed or damaged"
                    )
                }
            })
        })
    }

    pub(super) fn seal(
        &self,
        cipher: &Cipher,
        id: &EndpointId,
        tenant: &str,
    ) -> Result<EndpointRecord> {
        // The buffer is large enough for most, so that growing it leaves no copy behind.
        let mut plain = Zeroizing::new(Vec::with_capacity(4096));
        serde_json::to_writer(&mut *plain, self).map_err(StoreError::new)?;
        Ok(EndpointRecord {
            id: id.to_string(),
            tenant: tenant.into(),
            settings: serde_json::to_vec(&self.settings).map_err(StoreError::new)?,
            sealed: cipher.seal(id.as_str(), &plain),
        })
    }
}

impl Settings {
    pub(super) fn of(record: &EndpointRecord) -> Result<Self> {
        Ok(serde_json::from_slice(&record.settings).map_err(StoreError::new)?)
    }
}

impl Rate {
    /// The time between two attempts.
    pub(super) fn interval(self) -> Duration {
        (self.period / self.attempts.max(1)).max(Duration::from_micros(1))
    }
}

// The URL can hold a token, and a header's name that has not been checked can be a whole pasted line.
impl fmt::Debug for EndpointConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { patterns, header_names, scheme, .. } = &self.stored.settings;
        f.debug_struct("EndpointConfig")
            .field("event_types", patterns)
            .field("headers", &header_names.len())
            .field("scheme", scheme)
            .finish_non_exhaustive()
    }
}
