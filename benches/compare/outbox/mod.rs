//! The outbox with its default settings, from publishing to arrival at a receiver in this process.

mod backlog;
mod endpoints;
mod idle;
mod sender;
mod traffic;

pub(crate) use self::backlog::probe;

pub(crate) const GROUPS: &[(&str, crate::Group)] = &[
    ("outbox-idle", idle::run),
    ("outbox-endpoints-postgres", endpoints::postgres),
    ("outbox-endpoints-sqlite", endpoints::sqlite),
    ("outbox-backlog-postgres", backlog::postgres),
    ("outbox-backlog-sqlite", backlog::sqlite),
];
