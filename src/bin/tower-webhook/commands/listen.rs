use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    extract::{OriginalUri, Request, State},
    middleware::{from_fn, from_fn_with_state, map_request_with_state},
    response::IntoResponse,
};
use http::{StatusCode, Uri, request::Parts};
use tokio::net::TcpListener;
use tower_webhook::{
    Diagnoser, Verified, Verifier, WebhookBuilder, WebhookLayer,
    inbox::Workers,
    scheme::{Field, Scheme},
};

use crate::{
    diagnose::{LiveDiagnoser, log_mismatches},
    expected_secret::ExpectedSecret,
    file_limit::{self, Forwarding},
    format::Format,
    forward::Forward,
    input,
    key_sources::KeySources,
    log, output,
    sender::{Sender, Window},
    server::{Limits, serve},
    signal::stop_on_signal,
    store::StoreUrl,
    url::Url,
};

/// More than a request can spend outside its handler, on its upload and its calls to the store.
const UPLOAD_AND_STORE: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sender: Sender,

    #[command(flatten)]
    key_sources: KeySources,

    /// The file with the secret that Asana or Notion delivers. If there is none, the first that comes is written there
    #[arg(long, value_name = "FILE", conflicts_with = "diagnose")]
    expect_secret: Option<PathBuf>,

    /// Where to listen
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:3000")]
    addr: String,

    /// Pass each new event on to this URL, whose answer is the handler's
    #[arg(long, value_name = "URL")]
    forward: Option<String>,

    /// The URL at which the sender reaches this server, for a scheme that signs it
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,

    /// The token that Meta's handshake must bring
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    verify_token: Option<String>,

    #[command(flatten)]
    window: Window,

    /// Where events are remembered: memory, redis://…, postgres://… or sqlite:PATH
    #[arg(long, value_name = "URL", env = "WEBHOOK_STORE", hide_env_values = true)]
    #[arg(default_value = "memory")]
    store: String,

    /// The endpoint's name in the store, which only its replicas share. Any store but memory needs it
    #[arg(long, value_parser = input::name)]
    name: Option<String>,

    /// Treat all paths as one destination, so that an event runs once whichever it comes to
    #[arg(long, conflicts_with = "paths")]
    one_scope: bool,

    /// A path that is a destination of its own, where each event runs once. Others get 503. Repeatable
    #[arg(long = "path", value_name = "PATH", value_parser = input::url_path)]
    paths: Vec<Uri>,

    /// How long the handler may take
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = input::timeout)]
    handler_timeout: Duration,

    /// Store each event and acknowledge it first, and have workers handle it
    #[arg(long)]
    inbox: bool,

    /// The workers' wait before each further attempt, such as 1s,5s,30s [default: seven, over a day]
    #[arg(long, requires = "inbox", value_name = "DELAYS", value_delimiter = ',')]
    #[arg(value_parser = input::delay)]
    retry: Option<Vec<Duration>>,

    /// How many events the workers handle at once
    #[arg(long, requires = "inbox", value_name = "N", default_value_t = 16)]
    concurrency: usize,

    /// Handle the events that have one value here one at a time, in the order in which they were accepted
    #[arg(long, requires = "inbox", value_name = "json:PATH|header:NAME", value_parser = input::field)]
    order_by: Option<Field>,

    /// Go on with the later events when one of them is dead [default: wait for a replay, skip or discard]
    #[arg(long, requires = "order_by")]
    continue_after_dead: bool,

    /// Store this header or query parameter although it is named like a credential. Repeatable
    #[arg(long = "keep", requires = "inbox", value_name = "NAME", value_parser = input::name)]
    kept: Vec<String>,

    /// Also print the body of each new event
    #[arg(long)]
    print_body: bool,

    /// Also print the diagnosis of each mismatch. It hashes many times, so keep it for debugging
    #[arg(long)]
    diagnose: bool,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    output::write_in_background().context("cannot start the threads that write the output")?;
    log::to_stdout(Format::Text);
    let url =
        |flag, text: &Option<String>| text.as_ref().map(|text| Url::parse(flag, text)).transpose();
    let public_url = url("--public-url", &arguments.public_url)?;
    let target = url("--forward", &arguments.forward)?;
    let scheme = scheme(&arguments, public_url.as_ref())?;
    let (builder, diagnoser) = with_secrets(&scheme, &arguments)?;

    let workers = if arguments.inbox { arguments.concurrency } else { 0 };
    let forwarding = if target.is_some() { Forwarding::With { workers } } else { Forwarding::None };
    let max_connections = file_limit::max_connections(forwarding)?;
    let forward =
        target.map(|url| Forward::new(url, &scheme, public_url.as_ref(), max_connections));
    let handler = handler(forward.transpose()?, &scheme, arguments.print_body);

    let builder = builder.handler_timeout(arguments.handler_timeout);
    let builder = with_scope(builder, &arguments, public_url.as_ref());
    let webhooks = with_store(builder, scheme.name(), &arguments).await?.build()?;

    let guarded = handler.layer(webhooks.clone());
    let mut app = guarded.clone();
    if let Some(diagnoser) = diagnoser {
        app = app.layer(from_fn_with_state(LiveDiagnoser::new(diagnoser), log_mismatches));
    }
    if let Some(url) = public_url {
        app = app.layer(map_request_with_state(url, without_public_path));
    }

    let stop = stop_on_signal()?;
    let listener = TcpListener::bind(&arguments.addr)
        .await
        .with_context(|| format!("cannot listen on {}", arguments.addr))?;
    if arguments.inbox {
        // The workers stop at the signal, and not after the server, which a slow client can hold up.
        let mut workers = webhooks
            .workers(guarded)?
            .concurrency(arguments.concurrency)
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        if arguments.continue_after_dead {
            workers = workers.continue_after_dead();
        }
        arguments.retry.into_iter().fold(workers, Workers::retries).start()?;
    }
    output::note(format!("listening on http://{}", listener.local_addr()?));
    let shutdown_timeout = arguments.handler_timeout + UPLOAD_AND_STORE;
    let app = app.layer(from_fn(log::in_span));
    serve(listener, app, &stop, Limits { max_connections, shutdown_timeout }).await;
    Ok(match webhooks.shutdown().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(error);
            ExitCode::FAILURE
        }
    })
}

fn scheme(arguments: &Arguments, public_url: Option<&Url>) -> Result<Scheme> {
    let scheme = arguments.key_sources.apply(arguments.window.apply(arguments.sender.scheme()?))?;
    let token =
        arguments.verify_token.as_ref().map(|text| input::not_a_flag("--verify-token", text));
    let scheme = token.transpose()?.into_iter().fold(scheme, Scheme::verify_token);
    let Some(url) = public_url else {
        ensure!(
            !scheme.signs_url(),
            "{} signs the URL that it calls, so give --public-url",
            scheme.name()
        );
        return Ok(scheme);
    };
    Ok(url.as_base_of(scheme))
}

/// Starts the layer's builder, and makes the diagnoser if one is wanted.
fn with_secrets(
    scheme: &Scheme,
    arguments: &Arguments,
) -> Result<(WebhookBuilder, Option<Diagnoser>)> {
    let builder = WebhookLayer::builder(scheme.clone());
    if let Some(path) = &arguments.expect_secret {
        let (expected, taken) = ExpectedSecret::open(path)?;
        let secrets = arguments.sender.secrets_in_flags()?.into_iter().chain(taken);
        return Ok((expected.apply(builder).secrets(secrets), None));
    }
    let secrets = arguments.key_sources.secrets(&arguments.sender, scheme)?;
    // A wrong secret or setting is reported here, before a store is created.
    Verifier::new(scheme.clone(), secrets.clone())?;
    let diagnoser = arguments.diagnose.then(|| Diagnoser::new(scheme.clone(), secrets.clone()));
    Ok((builder.secrets(secrets), diagnoser.transpose()?))
}

/// Applies `--one-scope` or `--path`. With neither, the layer refuses an event at a second path.
fn with_scope(
    builder: WebhookBuilder,
    arguments: &Arguments,
    public_url: Option<&Url>,
) -> WebhookBuilder {
    if arguments.one_scope {
        return builder.scope_fn(|_| String::new());
    }
    if arguments.paths.is_empty() {
        return builder;
    }
    // A listed path loses the public URL's prefix as a request's does, so either spelling matches.
    builder.separate_paths(arguments.paths.iter().map(|path| {
        let stripped = public_url.and_then(|url| url.strip_from(path));
        stripped.as_ref().unwrap_or(path).path().to_owned()
    }))
}

async fn with_store(
    builder: WebhookBuilder,
    scheme: &str,
    arguments: &Arguments,
) -> Result<WebhookBuilder> {
    let store = StoreUrl::parse(&arguments.store)?;
    ensure!(
        arguments.name.is_some() || !store.is_shared(),
        "this store needs --name, because two listeners under one name take each other's events; \
         `--name {scheme}` keeps the ids and events that were stored without the flag, and any \
         listener with another secret or target needs another name"
    );
    let name = arguments.name.as_deref().unwrap_or(scheme);
    if arguments.inbox {
        let builder = store.as_inbox(name, builder).await?;
        let builder =
            arguments.order_by.clone().into_iter().fold(builder, WebhookBuilder::order_by);
        Ok(arguments.kept.iter().fold(builder, WebhookBuilder::keep_in_inbox))
    } else {
        store.as_store(name, builder).await
    }
}

/// Handles every path as the router's fallback, so that no route template becomes part of a key.
fn handler(forward: Option<Forward>, scheme: &Scheme, print_body: bool) -> Router {
    let forward = forward.map(Arc::new);
    // Twilio reads a 200 as TwiML, and logs an empty one as an error. Where another sender demands
    // a status, the layer sets it.
    let success = if scheme.name() == "twilio" { StatusCode::NO_CONTENT } else { StatusCode::OK };
    Router::new().fallback(async move |parts: Parts, event: Verified| {
        if print_body {
            output::line(String::from_utf8_lossy(&event.redacted_body()));
        }
        match forward {
            Some(forward) => forward.pass_on(parts, &event).await,
            None => success.into_response(),
        }
    })
}

/// Removes the public URL's path from a request that still has it. The layer expects a proxy to
/// have stripped that prefix, and reads the rest from [`OriginalUri`].
async fn without_public_path(State(public): State<Url>, mut request: Request) -> Request {
    if let Some(rest) = public.strip_from(request.uri()) {
        request.extensions_mut().insert(OriginalUri(rest));
    }
    request
}
