use std::{error::Error, fmt};

/// Why a [`Delivery`](super::Delivery) could not be made. Its message never holds a secret.
#[derive(Clone)]
pub struct DeliveryError(String);

impl DeliveryError {
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Display for DeliveryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

// A test's `?` and `unwrap` print this form, so it reads as the message.
impl fmt::Debug for DeliveryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeliveryError({})", self.0)
    }
}

impl Error for DeliveryError {}
