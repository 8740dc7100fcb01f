use tokio::sync::watch;

/// Holds tasks at one point until the test lets them on, so that a race needs no sleep.
///
/// Put it in a handler or in a [`Fault::Wait`](super::Fault::Wait). Clones are the same gate.
#[derive(Debug, Clone, Default)]
pub struct Gate {
    reached: watch::Sender<bool>,
    open: watch::Sender<bool>,
}

impl Gate {
    /// Waits until the gate is open.
    pub async fn pass(&self) {
        self.reached.send_replace(true);
        until_set(&self.open).await;
    }

    /// Waits until some task has called [`pass`](Self::pass).
    pub async fn reached(&self) {
        until_set(&self.reached).await;
    }

    /// Opens the gate for good.
    pub fn open(&self) {
        self.open.send_replace(true);
    }
}

async fn until_set(flag: &watch::Sender<bool>) {
    // It fails only once every sender is gone, and `flag` is one.
    let _ = flag.subscribe().wait_for(|set| *set).await;
}
