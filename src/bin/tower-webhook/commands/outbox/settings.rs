//! The flags that set an endpoint up, which `add` and `update` share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use tower_webhook::outbox::EndpointConfig;

use super::open::variable;
use crate::{headers::Headers, input};

#[derive(clap::Args)]
pub(super) struct Settings {
    /// A type that it gets, such as invoice.paid or invoice.*. Repeatable [a new endpoint's default: *]
    #[arg(long = "type", value_name = "PATTERN", value_delimiter = ',')]
    patterns: Vec<String>,

    #[command(flatten)]
    headers: Headers,

    /// A note for people
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,

    /// How many attempts each process has under way there at once [a new endpoint's default: 32]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,

    /// How many attempts all processes may begin there, such as 10/s, 100/m or 5/10s; or none
    #[arg(long, value_parser = rate)]
    rate: Option<Rate>,

    /// The preset to sign under, such as stripe or github [a new endpoint's default: standard]
    #[arg(long, value_name = "NAME")]
    scheme: Option<String>,

    /// Sign with a generated Ed25519 key, so that the receiver holds only the public half
    #[arg(long, group = "secret")]
    key_pair: bool,

    /// Sign with the secret or whsk_ key in this file, in place of a generated one
    #[arg(long, group = "secret", value_name = "FILE")]
    secret_file: Option<PathBuf>,

    /// Sign with the secret or whsk_ key in the environment variable of this name
    #[arg(long, group = "secret", value_name = "NAME")]
    secret_env: Option<String>,
}

#[derive(Clone, Copy)]
enum Rate {
    Unlimited,
    AtMost(u32, Duration),
}

impl Settings {
    /// Reads the files that the flags name, and gives what the flags do to an endpoint's settings.
    pub(super) fn read(&self) -> Result<impl Fn(EndpointConfig) -> EndpointConfig> {
        let (headers, secret) = (self.headers.read()?, self.secret()?);
        for name in headers.keys() {
            let values = headers.get_all(name).iter().count();
            ensure!(values == 1, "the header {name} is given twice; join its values with a comma");
        }
        Ok(move |mut config: EndpointConfig| {
            for (name, value) in &headers {
                config = config.header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
            }
            if !self.patterns.is_empty() {
                config = config.event_types(&self.patterns);
            }
            if self.key_pair {
                config = config.key_pair();
            }
            config = match self.rate {
                Some(Rate::AtMost(attempts, period)) => config.rate_limit(attempts, period),
                Some(Rate::Unlimited) => config.without_rate_limit(),
                None => config,
            };
            config = self.description.iter().fold(config, EndpointConfig::description);
            config = self.concurrency.into_iter().fold(config, EndpointConfig::concurrency);
            config = self.scheme.as_deref().into_iter().fold(config, EndpointConfig::scheme);
            secret.as_deref().into_iter().fold(config, EndpointConfig::secret)
        })
    }

    /// The errors name neither the file nor the variable, which may be a secret after the wrong flag.
    fn secret(&self) -> Result<Option<String>> {
        if let Some(name) = &self.secret_env {
            let unset = "--secret-env takes the name of a variable, and that one is not set";
            return variable(name)?.context(unset).map(Some);
        }
        self.secret_file
            .as_deref()
            .map(input::text)
            .transpose()
            .context("cannot use the secret file")
    }
}

fn rate(text: &str) -> Result<Rate> {
    if text.trim() == "none" {
        return Ok(Rate::Unlimited);
    }
    let (attempts, period) = text.split_once('/').unwrap_or((text, "s"));
    let is_unit = period.trim().starts_with(char::is_alphabetic);
    let period = input::timeout(&format!("{}{}", if is_unit { "1" } else { "" }, period.trim()));
    let rate = attempts.trim().parse().ok().zip(period.ok());
    let (attempts, period) = rate.context("give a rate such as 10/s, 100/m or 5/10s, or none")?;
    Ok(Rate::AtMost(attempts, period))
}
