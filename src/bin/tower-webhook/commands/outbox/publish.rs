//! `outbox publish`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use tower_webhook::outbox::{Message, OutboxBuilder};

use super::{
    lines::{self, BYTE_ORDER_MARK},
    open::Opener,
};
use crate::{format::Format, input, output, store::Schema};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The message's type, such as invoice.paid, which chooses its endpoints
    #[arg(long = "type", value_name = "TYPE")]
    event_type: String,

    /// The file whose exact bytes are sent, or - for standard input
    #[arg(long, value_name = "FILE|-")]
    body: PathBuf,

    /// Publish a message for each line that is not blank
    #[arg(long)]
    lines: bool,

    /// The message's id, under which a rerun publishes nothing. With --lines, line N has ID-N [default: a random one]
    #[arg(long, value_parser = input::exact)]
    id: Option<String>,

    /// Take the body as JSON, and send it as the data of {"type":…,"timestamp":…,"data":…}
    #[arg(long)]
    envelope: bool,

    /// Have each endpoint get the messages with this key one at a time, in order
    #[arg(long, value_name = "KEY", value_parser = input::exact)]
    ordering_key: Option<String>,

    /// The Content-Type [default: application/json]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,

    /// How long the message and its history are kept, and its id is remembered [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = input::timeout)]
    retention: Option<Duration>,
}

pub(super) async fn run(arguments: Arguments, opener: &Opener<'_>, format: Format) -> Result<()> {
    let configure =
        |builder| arguments.retention.into_iter().fold(builder, OutboxBuilder::retention);
    let open = async || opener.without_key(Schema::CreateIfAbsent, configure).await;
    let goes_nowhere = if arguments.lines {
        let source = input::stream(&arguments.body)?;
        let message = |number, line| {
            arguments.message(arguments.id.as_ref().map(|id| format!("{id}-{number}")), line)
        };
        let totals = lines::publish(&open().await?, source, message).await?;
        format.fields(&totals)?;
        totals.published > 0 && totals.deliveries == 0
    } else {
        let message = arguments.message(arguments.id.clone(), input::body(&arguments.body)?)?;
        let published = open().await?.publish(message).await?;
        format.fields(&published)?;
        if !published.is_new {
            output::note("a message with this id was published before, so nothing was stored");
        }
        published.is_new && published.deliveries == 0
    };
    if goes_nowhere {
        output::note("no endpoint of this tenant takes this type, so nothing will be sent");
    }
    Ok(())
}

impl Arguments {
    fn message(&self, id: Option<String>, body: Vec<u8>) -> Result<Message> {
        let message = if self.envelope {
            // As raw text, the data keeps the order of its keys and the digits of its numbers.
            let json = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&body);
            let data: &RawValue = serde_json::from_slice(json).context("--envelope needs JSON")?;
            Message::new(&self.event_type, data)?
        } else {
            Message::exact(&self.event_type, body)
        };
        let message = id.into_iter().fold(message, Message::id);
        let message = self.ordering_key.iter().fold(message, Message::ordering_key);
        Ok(self.content_type.iter().fold(message, Message::content_type))
    }
}
