use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};
use tower_webhook::scheme::{self, Coverage, Scheme, Setting};

use crate::{key_sources::fetches_with_a_secret, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print a JSON object on each line, with name, secret, settings, optional_settings, signs_url and coverage
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    for scheme in scheme::all() {
        if arguments.json {
            output::json(&object(&scheme));
        } else {
            output::line(format!("{:20}{}", scheme.name(), flags(&scheme).join(" ")));
        }
    }
    output::ensure_written()?;
    Ok(ExitCode::SUCCESS)
}

fn needs_secret(scheme: &Scheme) -> bool {
    scheme.uses_secrets() || fetches_with_a_secret(scheme)
}

/// The flags of `verify` that the scheme needs, and in brackets those that it may.
fn flags(scheme: &Scheme) -> Vec<String> {
    let plain = [(needs_secret(scheme), "--secret"), (scheme.signs_url(), "--url")];
    let plain = plain.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, flag)| flag.into());
    plain
        .chain(scheme.required_settings().iter().map(|name| format!("--setting {name}")))
        .chain(scheme.optional_settings().iter().map(|name| format!("[--setting {name}]")))
        .collect()
}

fn object(scheme: &Scheme) -> Value {
    let names = |settings: &[Setting]| Vec::from_iter(settings.iter().map(Setting::to_string));
    json!({
        "name": scheme.name(),
        "secret": needs_secret(scheme),
        "settings": names(scheme.required_settings()),
        "optional_settings": names(scheme.optional_settings()),
        "signs_url": scheme.signs_url(),
        "coverage": match scheme.coverage() {
            Coverage::Body => "body",
            Coverage::Fields => "fields",
            Coverage::Checksum => "checksum",
            _ => "nothing",
        },
    })
}
