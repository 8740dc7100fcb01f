use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    extract::{OriginalUri, Request, State},
    middleware::{from_fn, from_fn_with_state, map_request_with_state},
    response::IntoResponse,
};
use http::request::Parts;
use tokio::net::TcpListener;
use tower_webhook::{Diagnoser, Verified, WebhookLayer, inbox::Workers, scheme::Scheme};

use crate::{
    forward::Forward,
    input, output, report,
    sender::{Sender, Window},
    server::{serve, stop_on_signal},
    store::StoreUrl,
    url::Url,
};

/// More than a request can take outside its handler.
const UPLOAD_AND_STORE: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sender: Sender,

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

    /// The endpoint's name in the store, which its replicas share [default: the scheme's name]
    #[arg(long, value_parser = input::name)]
    name: Option<String>,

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

    /// How many events the workers handle at once [default: 16]
    #[arg(long, requires = "inbox", value_name = "N")]
    concurrency: Option<usize>,

    /// Also print the body of each new event
    #[arg(long)]
    print_body: bool,

    /// Also print the diagnosis of each mismatch. It hashes many times, so keep it for debugging
    #[arg(long)]
    diagnose: bool,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    report::log_to_stdout();
    let url =
        |flag, text: &Option<String>| text.as_ref().map(|text| Url::parse(flag, text)).transpose();
    let public_url = url("--public-url", &arguments.public_url)?;
    let forward = url("--forward", &arguments.forward)?.map(Forward::to).transpose()?;
    let (scheme, secrets) = (scheme(&arguments, public_url.as_ref())?, arguments.sender.secrets()?);
    // Made first, so that a wrong secret is reported before a store is opened or created.
    let diagnoser = Arc::new(Diagnoser::new(scheme.clone(), secrets.clone())?);

    let name = arguments.name.as_deref().unwrap_or(scheme.name());
    let builder = WebhookLayer::builder(scheme.clone())
        .secrets(secrets)
        .handler_timeout(arguments.handler_timeout)
        .scope_fn(|_| String::new());
    let store = StoreUrl::parse(&arguments.store)?;
    let webhooks = if arguments.inbox {
        store.as_inbox(name, builder).await?.build()?
    } else {
        store.as_store(name, builder).await?.build()?
    };

    let guarded = handler(forward, arguments.print_body).layer(webhooks.clone());
    let mut app = guarded.clone();
    if arguments.diagnose {
        app = app.layer(from_fn_with_state(diagnoser, report::diagnose));
    }
    if let Some(url) = public_url {
        app = app.layer(map_request_with_state(url, without_public_path));
    }

    let stop = stop_on_signal()?;
    let listener = TcpListener::bind(&arguments.addr)
        .await
        .with_context(|| format!("cannot listen on {}", arguments.addr))?;
    if arguments.inbox {
        let workers =
            arguments.retry.into_iter().fold(webhooks.workers(guarded)?, Workers::retries);
        arguments.concurrency.into_iter().fold(workers, Workers::concurrency).start()?;
    }
    output::note(format!("listening on http://{}", listener.local_addr()?));
    let app = app.layer(from_fn(report::in_span));
    serve(listener, app, &stop, arguments.handler_timeout + UPLOAD_AND_STORE).await;
    Ok(match webhooks.shutdown().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(error);
            ExitCode::FAILURE
        }
    })
}

fn scheme(arguments: &Arguments, public_url: Option<&Url>) -> Result<Scheme> {
    let scheme = arguments.window.apply(arguments.sender.scheme.clone());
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

fn handler(forward: Option<Forward>, print_body: bool) -> Router {
    let forward = forward.map(Arc::new);
    Router::new().fallback(async move |parts: Parts, event: Verified| {
        if print_body {
            output::line(String::from_utf8_lossy(event.body()));
        }
        match forward {
            Some(forward) => forward.pass_on(parts, &event).await,
            None => ().into_response(),
        }
    })
}

/// The layer takes the public URL's path for a prefix that a proxy strips. Where none has, this does.
async fn without_public_path(State(public): State<Url>, mut request: Request) -> Request {
    let (prefix, uri) = (public.uri().path().trim_end_matches('/'), request.uri());
    let rest = uri.path_and_query().and_then(|target| target.as_str().strip_prefix(prefix));
    let rest = rest.and_then(|rest| match rest.as_bytes().first() {
        Some(b'/') => rest.parse().ok(),
        Some(b'?') | None => format!("/{rest}").parse().ok(),
        Some(_) => None,
    });
    if let Some(rest) = rest {
        request.extensions_mut().insert(OriginalUri(rest));
    }
    request
}
