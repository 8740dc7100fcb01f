//! What the handles and the workers of one outbox share.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;

use super::{
    config::{Config, EndpointConfig},
    destination::Destination,
    error::{OutboxError, Result, invalid},
    id::Tenants,
    publisher::{Publisher, Storage},
    secret::{EndpointSecret, Secrets},
    url::UrlPolicy,
};
use crate::{
    client::{Client, Roots},
    crypto::cipher::Cipher,
    error::ConfigError,
    queue::{Millis, Operator, Queue, RetryPolicy},
    scheme::{self, Scheme},
    sign::Signer,
    store::sql::outbox::{EndpointRow, Reach, Tables},
    util::{batcher::Batcher, text::printable},
};

/// Rows that one query reads or changes.
pub(super) const PAGE: usize = 256;
const MAX_DEFAULT_CONCURRENCY: usize = 4096;

pub(super) struct Shared {
    pub(super) queue: Arc<Queue>,
    pub(super) operator: Operator,
    pub(super) reader: Tables,
    pub(super) writer: Tables,
    pub(super) storage: Arc<Storage>,
    pub(super) publisher: Batcher<Publisher>,
    pub(super) cipher: Cipher,
    pub(super) settings: Settings,
    /// Made when it is first needed, since a process that only publishes needs no certificates.
    pub(super) client: OnceLock<std::result::Result<Client<Full<Bytes>>, ConfigError>>,
    pub(super) runtime: tokio::runtime::Handle,
    /// The name of the store's kind of database.
    pub(super) database: &'static str,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) urls: UrlPolicy,
    /// Those that are trusted beside the system's.
    pub(super) roots: Roots,
    pub(super) schemes: Vec<Scheme>,
    pub(super) retries: RetryPolicy,
    pub(super) timeout: Duration,
    pub(super) retention: Duration,
    pub(super) disable_after: Duration,
}

impl Shared {
    pub(super) fn client(&self) -> std::result::Result<&Client<Full<Bytes>>, ConfigError> {
        let make = || {
            let Settings { urls, roots, .. } = &self.settings;
            let roots = roots.clone().and_the_systems();
            if !urls.allows_http {
                roots.check()?;
            }
            Client::new(urls.guard.clone(), roots, default_concurrency())
                .map_err(|error| ConfigError::setting(format!("TLS cannot be set up: {error}")))
        };
        self.client.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    /// The settings as they are stored, if a request can be made of them. `secrets` are the endpoint's now.
    pub(super) fn checked(&self, config: EndpointConfig, secrets: Secrets) -> Result<Config> {
        let format = self.scheme(&config.stored)?.key_format;
        let config = config.checked(secrets, format, &self.settings.urls)?;
        self.destination(&config).map(|_| config)
    }

    fn destination(&self, config: &Config) -> Result<Destination> {
        Destination::new(config, self.signer(config)?, &self.settings.urls)
    }

    pub(super) fn scheme(&self, config: &Config) -> Result<Scheme> {
        let name = &config.settings.scheme;
        let own = self.settings.schemes.iter().find(|scheme| scheme.name() == name).cloned();
        let scheme = own.or_else(|| scheme::named(name));
        let unknown =
            || invalid(format_args!("there is no scheme named \"{}\"", printable(name, 64)));
        scheme.ok_or_else(unknown)
    }

    pub(super) fn signer(&self, config: &Config) -> Result<Signer> {
        Signer::new(self.scheme(config)?, config.secrets.for_signing()).map_err(invalid)
    }

    /// What verifies the newest secret's signatures. Only the scheme tells whether that is a private key.
    pub(super) fn secret_for_receiver(&self, config: &Config) -> Result<EndpointSecret> {
        Ok(config.secrets.for_receiver(&self.signer(config)?))
    }

    /// The destination of an endpoint that has been saved, perhaps by a process with other settings.
    pub(super) fn open(&self, id: &str, sealed: &str) -> Result<Destination> {
        self.destination(&Config::open(&self.cipher, id, sealed)?).map_err(|error| {
            OutboxError::SetUp(format!(
                "endpoint {id} cannot be used under this process's settings: {error}"
            ))
        })
    }

    /// Deletes the messages whose retention has ended and that have no delivery left.
    pub(super) async fn sweep_messages(&self) -> Result<()> {
        let mut from = Some(Millis::default());
        while let Some(time) = from {
            from = self.writer.sweep_messages(time, PAGE).await?;
        }
        Ok(())
    }

    /// The endpoints of these tenants in the order of their ids, or only the one with this id.
    pub(super) async fn endpoint_rows(
        &self,
        tenants: &Tenants,
        id: Option<&str>,
    ) -> Result<Vec<EndpointRow>> {
        let (tenant, mut rows) = (tenants.field(), Vec::<EndpointRow>::new());
        loop {
            let after = rows.last().map_or("", |row| &row.record.id);
            let page =
                self.reader.endpoints(Reach { tenant: tenant.as_deref(), id }, after, PAGE).await?;
            let is_last = page.len() < PAGE;
            rows.extend(page);
            if is_last {
                return Ok(rows);
            }
        }
    }
}

/// Attempts at once, and idle connections too. Together they leave half of the process's files to the application.
pub(super) fn default_concurrency() -> usize {
    #[cfg(unix)]
    if let Some(files) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return (files / 4).clamp(1, MAX_DEFAULT_CONCURRENCY as u64) as usize;
    }
    MAX_DEFAULT_CONCURRENCY
}
