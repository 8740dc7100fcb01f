//! Deadlines, and the backoff between writes that a store has failed.

use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration};

use tokio::{
    task::coop::unconstrained,
    time::{Instant, sleep_until},
};

/// How long a shutdown keeps trying to record what has run.
pub(crate) const SHUTDOWN_FLUSH: Duration = Duration::from_secs(30);

/// Pauses between tries that double from 100 ms up to 5 s.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) fn new() -> Self {
        Self(Duration::from_millis(100))
    }

    /// The pause before the next try.
    pub(crate) fn next_pause(&mut self) -> Duration {
        let pause = self.0;
        self.0 = (pause * 2).min(Duration::from_secs(5));
        pause
    }
}

/// Milliseconds, clamped from one to a thousand years' worth, which every store's clock can add.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().clamp(1, 1000 * 365 * 24 * 3_600_000) as u64
}

/// Runs `work` until the deadline, and gives `None` once that has passed.
///
/// Most bodies and stores answer at the first poll, so the clock is read and the timer made only
/// after that.
pub(crate) fn within<F: Future + Unpin>(
    deadline: impl Fn() -> Instant,
    mut work: F,
) -> impl Future<Output = Option<F::Output>> {
    let mut timer = None;
    poll_fn(move |cx| match Pin::new(&mut work).poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => {
            // Unconstrained, or work that always spends the task's budget would never time out.
            let timer =
                timer.get_or_insert_with(|| Box::pin(unconstrained(sleep_until(deadline()))));
            timer.as_mut().poll(cx).map(|()| None)
        }
    })
}

/// The wait that a reply asks for, as seconds or as a date.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let text = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = httpdate::parse_http_date(text).ok()?;
        Some(date.duration_since(std::time::SystemTime::now()).unwrap_or_default())
    })
}
