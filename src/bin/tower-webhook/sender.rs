//! The scheme, its settings and the secrets, which `verify`, `send` and `listen` all take.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tower_webhook::{
    Secret,
    scheme::{self, Scheme, Setting},
};

use crate::input;

#[derive(clap::Args)]
pub(crate) struct Sender {
    /// How the sender signs. `tower-webhook schemes` lists the names
    #[arg(long, value_name = "NAME", value_parser = scheme_parser(), ignore_case = true)]
    #[arg(required_unless_present = "scheme_file", hide_possible_values = true)]
    scheme: Option<Scheme>,

    /// A TOML or JSON file that describes the scheme
    #[arg(long, value_name = "FILE", conflicts_with = "scheme")]
    scheme_file: Option<PathBuf>,

    /// A fact about the receiver, such as webhook_id=1JE4291016473214C. Repeatable; a list repeats its name
    #[arg(long = "setting", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(Setting, String)>,

    /// A secret or key. Repeatable. Without it or a secret file, WEBHOOK_SECRET is read
    #[arg(long = "secret", value_name = "SECRET", allow_hyphen_values = true)]
    secrets: Vec<String>,

    /// A file that holds one secret or key. Repeatable
    #[arg(long = "secret-file", value_name = "FILE")]
    secret_files: Vec<PathBuf>,

    /// A file whose exact bytes are a key, with nothing trimmed, decoded or refused. Repeatable
    #[arg(long = "raw-secret-file", value_name = "FILE")]
    raw_secret_files: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Window {
    /// How far the signed time may be from ours [default: the scheme's]
    #[arg(long, value_name = "DURATION", value_parser = input::timeout)]
    tolerance: Option<Duration>,
}

impl Window {
    pub(crate) fn apply(&self, scheme: Scheme) -> Scheme {
        self.tolerance.into_iter().fold(scheme, Scheme::tolerance)
    }
}

impl Sender {
    pub(crate) fn scheme(&self) -> Result<Scheme> {
        let scheme = match &self.scheme_file {
            Some(path) => scheme_in(path)
                .with_context(|| format!("cannot use the scheme in {}", path.display()))?,
            None => self.scheme.clone().context("give --scheme or --scheme-file")?,
        };
        Ok(self.settings.iter().fold(scheme, |scheme, (name, value)| scheme.setting(*name, value)))
    }

    /// A scheme with no secret does not read WEBHOOK_SECRET, which may be left from another sender.
    pub(crate) fn secrets(&self, scheme: &Scheme) -> Result<Vec<Secret>> {
        if scheme.uses_secrets() { self.required_secrets() } else { self.secrets_in_flags() }
    }

    pub(crate) fn required_secrets(&self) -> Result<Vec<Secret>> {
        let secrets = self.secrets_in_flags()?;
        if !secrets.is_empty() {
            return Ok(secrets);
        }
        let text = env::var_os("WEBHOOK_SECRET")
            .context("no secret was given; use --secret, --secret-file or WEBHOOK_SECRET")?;
        let text = text.into_string().map_err(|_| anyhow!("WEBHOOK_SECRET is not UTF-8"))?;
        Ok(vec![Secret::new(text).label("WEBHOOK_SECRET")])
    }

    pub(crate) fn secrets_in_flags(&self) -> Result<Vec<Secret>> {
        let mut secrets = Vec::new();
        for text in &self.secrets {
            secrets.push(Secret::new(input::not_a_flag("--secret", text)?));
        }
        for (path, number) in self.secret_files.iter().zip(1..) {
            // The error gives the file's number, because its "path" may be a secret after the wrong flag.
            secrets
                .push(secret_in(path).with_context(|| format!("cannot use secret file {number}"))?);
        }
        for (path, number) in self.raw_secret_files.iter().zip(1..) {
            let key =
                input::key(path).with_context(|| format!("cannot use raw secret file {number}"))?;
            secrets.push(Secret::from_bytes(key).label(path.display().to_string()));
        }
        Ok(secrets)
    }
}

/// Reads a whole file as one secret. If each line were one, a comment would be a guessable key.
pub(crate) fn secret_in(path: &Path) -> Result<Secret> {
    Ok(Secret::new(input::text(path)?).label(path.display().to_string()))
}

fn scheme_in(path: &Path) -> Result<Scheme> {
    let text = input::text(path)?;
    if text.trim_start().starts_with('{') {
        return Ok(serde_json::from_str(&text)?);
    }
    // The parser's own wording quotes the line, and a file after the wrong flag may hold a secret.
    toml::from_str(&text).map_err(|error| match error.span().filter(|span| span.end > 0) {
        Some(span) => {
            let line = 1 + text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
            anyhow!("{} at line {line}", error.message())
        }
        None => anyhow!("{}", error.message()),
    })
}

fn setting(text: &str) -> Result<(Setting, String)> {
    let (name, value) = text.split_once('=').context("give NAME=VALUE")?;
    Ok((name.parse()?, value.into()))
}

fn scheme_parser() -> impl TypedValueParser<Value = Scheme> {
    let names = scheme::all().map(|scheme| {
        PossibleValue::new(scheme.name().to_owned()).alias(scheme.name().replace('-', "_"))
    });
    // `standard-ed25519` is another name for `standard`, which tells a key's kind by its prefix.
    let by_key = PossibleValue::new("standard-ed25519").hide(true);
    PossibleValuesParser::new(names.chain([by_key])).try_map(|name| {
        let name = name.to_ascii_lowercase().replace('_', "-");
        scheme::named(name.trim_end_matches("-ed25519")).context("there is no such scheme")
    })
}
