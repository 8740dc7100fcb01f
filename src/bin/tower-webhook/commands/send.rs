use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING, USER_AGENT},
};
use tokio::time::{Instant, sleep};
use tower_webhook::{RequestBody, testing::Delivery};

use crate::{
    client::{Client, client_for},
    headers::Headers,
    input, output,
    sender::Sender,
    url::Url,
};

const AGENT: &str = concat!("tower-webhook/", env!("CARGO_PKG_VERSION"));
/// The longest response body that is printed as the reason for a failure. Longer ones are web pages.
const MAX_REASON: usize = 512;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sender: Sender,

    /// Where to send it, by HTTP or HTTPS
    url: String,

    /// The body, byte for byte, or - for standard input [default: a small JSON event]
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,

    /// The event's id [default: a random one, or the body's own]
    #[arg(long)]
    id: Option<String>,

    /// The event's type
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,

    #[command(flatten)]
    headers: Headers,

    /// The request's method
    #[arg(long, default_value = "POST", value_parser = input::method)]
    method: Method,

    /// Sign for this origin and path prefix, as if a proxy there had passed the request on
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,

    /// The wait before each further attempt, such as 1s,5s,30s [default: one attempt]
    #[arg(long, value_name = "DELAYS", value_delimiter = ',', value_parser = input::delay)]
    retry: Vec<Duration>,

    /// How long each attempt may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = input::timeout)]
    timeout: Duration,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    let url = Url::parse("the URL", &arguments.url)?;
    let (delivery, client) = (delivery(&arguments, &url)?, client_for(&url)?);
    let mut delays = arguments.retry.iter();
    for number in 1.. {
        let (request, start) = (delivery.signed()?, Instant::now());
        let answer = attempt(&client, request, start + arguments.timeout).await;
        let told = match &answer {
            Ok((status, reason)) if reason.is_empty() => status.to_string(),
            Ok((status, reason)) => format!("{status} ({reason})"),
            Err(error) => output::causes(error),
        };
        let line = format!("attempt {number}: {told} after {} ms", start.elapsed().as_millis());
        if answer.is_ok_and(|(status, _)| status.is_success()) {
            output::line(line);
            return Ok(ExitCode::SUCCESS);
        }
        let Some(&delay) = delays.next() else {
            output::line(format!("{line}; giving up"));
            break;
        };
        output::line(format!("{line}; again in {}", humantime::format_duration(delay)));
        sleep(delay).await;
    }
    Ok(ExitCode::FAILURE)
}

fn delivery(arguments: &Arguments, url: &Url) -> Result<Delivery> {
    let mut scheme = arguments.sender.scheme()?;
    let secrets = arguments.sender.secrets(&scheme)?;
    if let Some(public_url) = &arguments.public_url {
        scheme = Url::parse("--public-url", public_url)?.as_base_of(scheme);
    }
    let delivery = Delivery::new(scheme).to(url.uri()).method(arguments.method.clone());
    let delivery = secrets.into_iter().fold(delivery, Delivery::secret);
    let delivery = arguments.id.iter().fold(delivery, Delivery::id);
    let delivery = arguments.event_type.iter().fold(delivery, Delivery::event_type);

    let mut headers = arguments.headers.read()?;
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
    // Framing headers that were copied from a capture describe its body, not the one that is sent.
    for name in [CONTENT_LENGTH, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    let delivery =
        headers.iter().fold(delivery, |delivery, (name, value)| delivery.header(name, value));
    Ok(match &arguments.body {
        Some(path) => delivery.body(input::body(path)?),
        None if arguments.method == Method::GET => delivery.body(""),
        None => delivery,
    })
}

/// The status, which alone decides, and the receiver's short reason for a failure.
async fn attempt(
    client: &Client,
    request: Request<RequestBody>,
    deadline: Instant,
) -> Result<(StatusCode, String)> {
    let reply = client.exchange(request, deadline).await?;
    let reason = match reply.status {
        status if status.is_redirection() => "a redirect is not followed".into(),
        status if status.is_success() || reply.text.len() > MAX_REASON => String::new(),
        _ => reply.text,
    };
    Ok((reply.status, reason))
}
