//! Publishes a message for each line of a stream, in order and in bounded memory.

use std::{
    collections::VecDeque,
    io::{BufRead, Read},
};

use anyhow::{Context, Result, ensure};
use futures_util::{
    FutureExt,
    future::{BoxFuture, ready},
};
use serde::Serialize;
use tower_webhook::outbox::{Message, Outbox, OutboxError, Published};

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Messages, and their bytes, that wait for a commit at once. Those that wait together share one.
const MAX_IN_FLIGHT: usize = 1024;
const MAX_IN_FLIGHT_BYTES: usize = 4 << 20;

#[derive(Default, Serialize)]
pub(super) struct Totals {
    pub(super) published: usize,
    duplicates: usize,
    pub(super) deliveries: usize,
}

/// The messages that have been handed to the outbox, whose answers have not been counted.
#[derive(Default)]
struct Window<'a> {
    in_flight: VecDeque<InFlight<'a>>,
    bytes: usize,
    totals: Totals,
}

struct InFlight<'a> {
    line: u64,
    bytes: usize,
    answer: BoxFuture<'a, Result<Published, OutboxError>>,
}

/// Stops at the first bad line, once the lines before it are stored. `message` is given a line's
/// number and its bytes.
///
/// Reading blocks the caller's thread. The outbox commits on the runtime's, so a line is stored
/// without waiting for the next.
pub(super) async fn publish(
    outbox: &Outbox,
    mut source: impl BufRead,
    message: impl Fn(u64, Vec<u8>) -> Result<Message>,
) -> Result<Totals> {
    let mut window = Window::default();
    for number in 1.. {
        let begun = match read_line(&mut source, number == 1) {
            Ok(None) => break,
            Ok(Some(line)) if line.trim_ascii().is_empty() => continue,
            Ok(Some(line)) => {
                let bytes = line.len();
                window.make_room(bytes).await?;
                message(number, line)
                    .and_then(|message| window.begin(outbox, number, bytes, message))
            }
            Err(error) => Err(error),
        };
        if let Err(error) = begun {
            window.finish().await?;
            return Err(error
                .context(format!("stopped at line {number}, having published those before it")));
        }
    }
    window.finish().await
}

/// The next line, without its LF or CRLF.
fn read_line(source: &mut impl BufRead, is_first: bool) -> Result<Option<Vec<u8>>> {
    let (mut line, max) = (Vec::new(), Message::MAX_BYTES + BYTE_ORDER_MARK.len() + "\r\n".len());
    if source.take(max as u64).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    ensure!(line.len() < max || line.ends_with(b"\n"), "it is longer than {} MiB", max >> 20);
    if is_first {
        let is_utf16 = line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff");
        ensure!(!is_utf16, "the input is UTF-16; save it as UTF-8");
        if line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
    }
    for end in [b'\n', b'\r'] {
        line.pop_if(|last| *last == end);
    }
    Ok(Some(line))
}

impl<'a> Window<'a> {
    /// The first poll checks the message and queues it, so the order of the lines is that of the calls.
    fn begin(
        &mut self,
        outbox: &'a Outbox,
        line: u64,
        bytes: usize,
        message: Message,
    ) -> Result<()> {
        let mut answer = outbox.publish(message).boxed();
        if let Some(early) = (&mut answer).now_or_never() {
            answer = ready(Ok(early?)).boxed();
        }
        self.in_flight.push_back(InFlight { line, bytes, answer });
        self.bytes += bytes;
        Ok(())
    }

    /// Counts the answers that have come, so that a failure stops the run soon, and waits for as
    /// many more as a message of this size needs.
    async fn make_room(&mut self, bytes: usize) -> Result<()> {
        loop {
            let is_full =
                self.in_flight.len() >= MAX_IN_FLIGHT || self.bytes + bytes > MAX_IN_FLIGHT_BYTES;
            let counted = if is_full {
                Some(self.count_oldest().await)
            } else {
                self.count_oldest().now_or_never()
            };
            if counted.transpose()? != Some(true) {
                return Ok(());
            }
        }
    }

    async fn finish(mut self) -> Result<Totals> {
        while self.count_oldest().await? {}
        Ok(self.totals)
    }

    /// Tells whether any message was in flight. It can be cancelled.
    async fn count_oldest(&mut self) -> Result<bool> {
        let Some(InFlight { line, bytes, answer }) = self.in_flight.front_mut() else {
            return Ok(false);
        };
        let Published { is_new, deliveries, .. } = answer.await.with_context(|| {
            format!("stopped at line {line}, which like those after it may or may not have been published")
        })?;
        self.bytes -= *bytes;
        self.in_flight.pop_front();
        self.totals.published += usize::from(is_new);
        self.totals.duplicates += usize::from(!is_new);
        self.totals.deliveries += deliveries;
        Ok(true)
    }
}
