//! Where `verify` and `listen` get a sender's public keys, and the roots that they trust.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tower_webhook::{
    Secret,
    scheme::{Documents, Scheme, Setting},
    testing,
};

use crate::{input, sender::Sender};

#[derive(clap::Args)]
pub(crate) struct KeySources {
    /// Trust the certificates in this PEM or DER file, in place of the sender's own roots. Repeatable
    #[arg(long = "root", value_name = "FILE")]
    roots: Vec<PathBuf>,

    /// Fetch nothing. Only the keys of a --document are known
    #[arg(long)]
    offline: bool,

    /// Take this file for the certificate or the keys at this URL. It implies --offline. Repeatable
    #[arg(long = "document", num_args = 2, value_names = ["URL", "FILE"])]
    documents: Vec<String>,

    /// Accept what `send` signs for a sender that has no secret. Anyone can then forge a delivery
    #[arg(long, conflicts_with_all = ["roots", "documents"])]
    trust_test_keys: bool,
}

impl KeySources {
    pub(crate) fn is_offline(&self) -> bool {
        self.offline || self.trust_test_keys || !self.documents.is_empty()
    }

    pub(crate) fn apply(&self, mut scheme: Scheme) -> Result<Scheme> {
        if self.trust_test_keys {
            ensure!(
                !scheme.uses_secrets(),
                "{} takes a secret, and not --trust-test-keys",
                scheme.name()
            );
            tracing::warn!("the test keys are trusted, so anyone can forge a delivery");
            return Ok(testing::configured(scheme));
        }
        for path in &self.roots {
            let roots = input::key(path)
                .with_context(|| format!("cannot read the root {}", path.display()))?;
            scheme = scheme.root_certificates(roots);
        }
        let mut documents = Documents::new();
        for [url, path] in self.documents.as_chunks().0 {
            ensure!(url.contains("://"), "--document takes a URL, and then a file");
            let text = input::text(Path::new(path))
                .with_context(|| format!("cannot read the document {path}"))?;
            documents = documents.with(url.trim(), text);
        }
        Ok(if self.is_offline() { scheme.fetcher(documents) } else { scheme })
    }

    /// The secrets that a receiver of this scheme is given.
    pub(crate) fn secrets(&self, sender: &Sender, scheme: &Scheme) -> Result<Vec<Secret>> {
        match (fetches_with_a_secret(scheme), self.is_offline()) {
            (true, true) => Ok(Vec::new()),
            (true, false) => sender.required_secrets(),
            (false, _) => sender.secrets(scheme),
        }
    }
}

/// Whether the scheme's keys come from an API that wants a client id and its secret, as Plaid's do.
pub(crate) fn fetches_with_a_secret(scheme: &Scheme) -> bool {
    scheme.optional_settings().contains(&Setting::ClientId)
}
