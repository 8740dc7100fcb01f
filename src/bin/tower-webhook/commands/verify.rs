use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, Request};
use serde_json::json;
use tower_webhook::{
    Diagnoser, Diagnosis, Refusal, RefusalKind, Verified, Verifier, VerifyError,
    scheme::{Coverage, Scheme},
};

use crate::{
    diagnose,
    headers::Headers,
    input,
    key_sources::KeySources,
    output,
    sender::{Sender, Window},
    url::Url,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sender: Sender,

    #[command(flatten)]
    key_sources: KeySources,

    #[command(flatten)]
    headers: Headers,

    /// The body, byte for byte, or - for standard input
    #[arg(long, value_name = "FILE")]
    body: PathBuf,

    /// The request's method
    #[arg(long, default_value = "POST", value_parser = input::method)]
    method: Method,

    /// The whole URL that the sender called, for a scheme that signs it
    #[arg(long)]
    url: Option<String>,

    /// Judge the time as of this many seconds after 1970
    #[arg(long, value_name = "UNIX", value_parser = unix_time)]
    now: Option<SystemTime>,

    #[command(flatten)]
    window: Window,

    /// Print one JSON object, with verified, id, reason and hint
    #[arg(long)]
    json: bool,
}

/// Why a request did not verify.
enum Failure {
    Diagnosed(Diagnosis),
    /// A scheme with no secret has no diagnosis.
    Refused(Refusal),
    /// Offline, no document has the key. This is why.
    NoDocument(String),
    /// There is no verdict, because the key could not be fetched.
    Unavailable(String),
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    let key_sources = &arguments.key_sources;
    let mut scheme = key_sources.apply(arguments.window.apply(arguments.sender.scheme()?))?;
    let secrets = key_sources.secrets(&arguments.sender, &scheme)?;
    let (mut parts, ()) = Request::new(()).into_parts();
    (parts.method, parts.headers) = (arguments.method, arguments.headers.read()?);
    if let Some(url) = &arguments.url {
        let url = Url::parse("--url", url)?;
        (scheme, parts.uri) = (scheme.public_origin(url.origin()), url.uri().clone());
    } else {
        ensure!(
            !scheme.signs_url(),
            "{} signs the URL that it calls, so give --url",
            scheme.name()
        );
    }
    // The clock is read once, so that the verdict and the diagnosis judge the same time.
    let now = arguments.now.unwrap_or_else(SystemTime::now);
    let verifier = Verifier::with_clock(scheme.clone(), secrets.clone(), move || now)?;
    let body = Bytes::from(input::body(&arguments.body)?);

    // Handshakes are only verified. Answering SNS's would confirm its subscription.
    let verdict = match verifier.verify_async(&parts, body.clone()).await {
        Ok(verified) => Ok(verified),
        Err(VerifyError::Refused(refusal)) if scheme.uses_secrets() => {
            let diagnoser = Diagnoser::with_clock(scheme.clone(), secrets, move || now)?;
            Err(Failure::Diagnosed(diagnoser.diagnose(&parts, body).context(refusal)?))
        }
        Err(VerifyError::Refused(refusal)) => Err(Failure::Refused(refusal)),
        Err(error) if key_sources.is_offline() => Err(Failure::NoDocument(error.to_string())),
        Err(error) => Err(Failure::Unavailable(error.to_string())),
    };
    match &verdict {
        _ if arguments.json => print_json(&verdict),
        Ok(verified) => print_verified(verified, &scheme),
        Err(failure) => print_failure(failure),
    }
    Ok(if verdict.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Failure {
    fn reason(&self) -> String {
        match self {
            Self::Diagnosed(diagnosis) => diagnosis.refusal().to_string(),
            Self::Refused(refusal) => {
                // A refusal's text ends with its hint, which is printed on its own.
                let hint = self.hint().map(|hint| format!(": {hint}")).unwrap_or_default();
                refusal.to_string().trim_end_matches(&hint).into()
            }
            Self::NoDocument(_) => Refusal::new(RefusalKind::UntrustedKey).to_string(),
            Self::Unavailable(cause) => cause.clone(),
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::Diagnosed(diagnosis) => diagnose::hints(diagnosis),
            Self::Refused(refusal) => refusal.hint().map(|hint| hint.to_string()),
            Self::NoDocument(cause) => Some(format!("no --document gives a usable key ({cause})")),
            Self::Unavailable(_) => None,
        }
    }
}

fn print_json(verdict: &Result<Verified, Failure>) {
    let (verified, failure) = (verdict.as_ref().ok(), verdict.as_ref().err());
    output::json(&json!({
        "verified": verdict.is_ok(),
        "id": verified.and_then(Verified::id),
        "reason": failure.map(Failure::reason),
        "hint": failure.and_then(Failure::hint),
    }));
}

fn print_verified(verified: &Verified, scheme: &Scheme) {
    output::line("verified");
    verified.id().inspect(|id| output::line(format!("id: {id}")));
    verified.event_type().inspect(|name| output::line(format!("type: {name}")));
    if scheme.uses_secrets() {
        let number = (verified.secret_index() + 1).to_string();
        output::line(format!("secret: {}", verified.secret_label().unwrap_or(&number)));
    } else if let Some(id) = verified.secret_label() {
        output::line(format!("key: {id}"));
    }
    match verified.coverage() {
        Coverage::Body => {}
        Coverage::Fields => output::line("signed: only some fields of the body"),
        Coverage::Checksum => output::line("signed: only a checksum of the body"),
        _ => output::line("signed: nothing of the body"),
    }
}

fn print_failure(failure: &Failure) {
    let verdict =
        if matches!(failure, Failure::Unavailable(_)) { "not checked" } else { "refused" };
    output::line(format!("{verdict}: {}", failure.reason()));
    let hint = match failure {
        Failure::Diagnosed(diagnosis)
            if diagnosis.refusal().kind() == RefusalKind::SignatureMismatch =>
        {
            Some(diagnose::explanation(diagnosis))
        }
        _ => failure.hint(),
    };
    hint.inspect(|hint| output::line(format!("hint: {hint}")));
}

fn unix_time(text: &str) -> Result<SystemTime> {
    /// As seconds this is in the year 5138, so a larger number must be milliseconds.
    const MAX_SECONDS: u64 = 100_000_000_000;
    let seconds = text.trim().parse().context("give whole seconds since 1970")?;
    ensure!(seconds < MAX_SECONDS, "give seconds since 1970, not milliseconds");
    Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}
