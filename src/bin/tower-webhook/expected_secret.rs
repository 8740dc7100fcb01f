//! `listen --expect-secret`: takes the one secret that a sender delivers, and keeps it in a file.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;
use tower_webhook::{Secret, SecretOffer, WebhookBuilder};

use crate::{sender::secret_in, util::sync::lock};

pub(crate) struct ExpectedSecret {
    path: PathBuf,
    /// It never turns true again, so deleting the file does not let a second secret in.
    is_waiting: Mutex<bool>,
}

impl ExpectedSecret {
    /// Also gives the secret that an earlier run has taken.
    pub(crate) fn open(path: &Path) -> Result<(Arc<Self>, Option<Secret>)> {
        let context = "cannot use the file of --expect-secret";
        let taken = path.try_exists().context(context)?.then(|| secret_in(path));
        let taken = taken.transpose().context(context)?;
        ensure!(folder_of(path).is_dir(), "{context}: its folder does not exist");
        Ok((Arc::new(Self { path: path.into(), is_waiting: Mutex::new(taken.is_none()) }), taken))
    }

    pub(crate) fn apply(self: Arc<Self>, builder: WebhookBuilder) -> WebhookBuilder {
        builder.on_secret(move |offer| {
            let expected = self.clone();
            async move { spawn_blocking(move || expected.take(&offer)).await.unwrap_or(false) }
        })
    }

    fn take(&self, offer: &SecretOffer) -> bool {
        let (mut is_waiting, path) = (lock(&self.is_waiting), self.path.display());
        if !*is_waiting {
            return false;
        }
        match write_new(&self.path, offer.expose()) {
            Ok(()) => {
                *is_waiting = false;
                tracing::info!("took a delivered secret, and wrote it to {path}");
            }
            Err(error) => {
                tracing::error!("refused a delivered secret: cannot write {path}: {error}")
            }
        }
        !*is_waiting
    }
}

/// Writes a file that only its owner can read. The sender is answered after this and never sends the secret
/// again, so the file must be on disk.
fn write_new(path: &Path, secret: &str) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    let written = file.write_all(secret.as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| drop(fs::remove_file(path)))?;
    // Not every system can sync a folder.
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
