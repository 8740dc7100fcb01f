use std::{future::poll_fn, pin::Pin, task::Poll};

use tokio::{
    task::coop::unconstrained,
    time::{Instant, sleep_until},
};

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
