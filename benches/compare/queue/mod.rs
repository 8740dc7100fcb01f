//! Ordering, fairness and the operators' queries, on each database.

mod database;
pub(crate) mod on_call;
pub(crate) mod order;
mod traffic;
pub(crate) mod turns;
