//! The flags that pick events or deliveries.

use std::time::SystemTime;

use tower_webhook::inbox::{AttemptOutcome, Filter, State};

use crate::input;

#[derive(clap::Args, Clone, Default, PartialEq)]
#[group(id = "filters")]
pub(crate) struct Selection {
    /// Only those with this id of the event or message
    #[arg(long, value_parser = input::exact)]
    pub(crate) id: Option<String>,

    /// Only those of this tenant
    #[arg(long, value_parser = input::exact)]
    tenant: Option<String>,

    /// Only those that are pending, blocked, running, done or dead
    #[arg(long)]
    pub(crate) state: Option<State>,

    /// Only those of this type, or of this type.action
    #[arg(long = "type", value_name = "TYPE", value_parser = input::exact)]
    event_type: Option<String>,

    /// Only those whose latest attempt has this outcome: succeeded, unhandled, failed, timed_out, running or interrupted
    #[arg(long)]
    pub(crate) outcome: Option<AttemptOutcome>,

    /// Only the dead letters that halt their ordering key
    #[arg(long)]
    halted: bool,

    /// Only those stored since then: an RFC 3339 time such as 2027-01-01T09:00:00+01:00, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = input::moment)]
    since: Option<SystemTime>,

    /// Only those stored before then
    #[arg(long, value_name = "TIME", value_parser = input::moment)]
    before: Option<SystemTime>,
}

impl Selection {
    /// Whether no flag was given, so that it picks every event.
    pub(crate) fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    /// Whether no flag but `--tenant` was given.
    pub(crate) fn is_whole_tenant(&self) -> bool {
        Self { tenant: None, ..self.clone() }.is_everything()
    }

    /// Whether it asks about a state or an attempt, which only something that is queued has.
    pub(crate) fn is_about_progress(&self) -> bool {
        self.state.is_some() || self.outcome.is_some() || self.halted
    }

    pub(crate) fn filter(&self) -> Filter {
        let Self { id, tenant, state, event_type, outcome, halted, since, before } = self;
        let filter = if *halted { Filter::new().halted() } else { Filter::new() };
        let filter = id.iter().fold(filter, Filter::id);
        let filter = tenant.iter().fold(filter, Filter::tenant);
        let filter = event_type.iter().fold(filter, Filter::event_type);
        let filter = state.iter().copied().fold(filter, Filter::state);
        let filter = outcome.iter().copied().fold(filter, Filter::outcome);
        let filter = since.iter().copied().fold(filter, Filter::since);
        before.iter().copied().fold(filter, Filter::before)
    }
}
