//! Serves HTTP/1.1 until a signal comes, then finishes the requests that have begun.

use std::{
    io,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{Router, serve::Listener};
use futures_util::{Stream, StreamExt, stream};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    signal,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service;

/// After `stop`, it waits for as long as `patience`, which bounds an answer that is never read.
///
/// Not `axum::serve`, which would wait for ever for a stranger's headers.
pub(crate) async fn serve(
    mut listener: TcpListener,
    app: Router,
    stop: &CancellationToken,
    patience: Duration,
) {
    let connections = TaskTracker::new();
    while let Some((stream, _)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await {
        connections.spawn(connection(stream, app.clone(), stop.clone()));
    }
    drop(listener);
    connections.close();
    let _ = timeout(patience, connections.wait()).await;
}

async fn connection(stream: TcpStream, app: Router, stop: CancellationToken) {
    // A forwarded answer goes out in pieces, which must not wait for one another.
    let _ = stream.set_nodelay(true);
    let has_begun = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_begun.store(true, Ordering::Relaxed);
        app.clone().call(request)
    });
    let mut http = http1::Builder::new();
    let mut served =
        pin!(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    // hyper would also wait for the rest of a first request's headers.
    if stop.run_until_cancelled(&mut served).await.is_none() && has_begun.load(Ordering::Relaxed) {
        served.as_mut().graceful_shutdown();
        let _ = served.await;
    }
}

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
