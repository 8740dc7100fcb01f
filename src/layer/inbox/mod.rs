//! The layer's side of the inbox: storing a request, and running a stored one.

mod builder;
mod deliver;
mod enqueue;
mod reply;
mod span;
mod worker_request;

pub(super) use self::{builder::InboxSettings, worker_request::WorkerRequest};
