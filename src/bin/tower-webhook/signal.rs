//! The signals that stop a server.

use std::io;

use futures_util::{Stream, StreamExt, stream};
use tokio::signal;
use tokio_util::sync::CancellationToken;

/// A token that the first SIGTERM or Ctrl-C cancels. A second one ends the process at once.
pub(crate) fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut signals, stop) = (signals()?, CancellationToken::new());
    let first = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        first.cancel();
        signals.next().await;
        std::process::exit(1);
    });
    Ok(stop)
}

#[cfg(unix)]
fn signals() -> io::Result<impl Stream<Item = ()> + Unpin> {
    use signal::unix::{SignalKind, signal};
    let of = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)));
    Ok(stream::select(of(SignalKind::terminate())?, of(SignalKind::interrupt())?))
}

#[cfg(windows)]
fn signals() -> io::Result<impl Stream<Item = ()> + Unpin> {
    signal::windows::ctrl_c().map(|mut signal| stream::poll_fn(move |cx| signal.poll_recv(cx)))
}
