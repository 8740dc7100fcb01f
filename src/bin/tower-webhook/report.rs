//! What a command tells of its work on stored events or deliveries.

use std::{collections::HashSet, fmt::Display, process::ExitCode};

use anyhow::Result;
use tower_webhook::{Key, inbox::Change};

use crate::{format::Format, output};

pub(crate) struct Report {
    pub(crate) format: Format,
    subject: Subject,
    has_missed: bool,
}

/// What a command's keys name.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Event,
    Delivery,
}

impl Report {
    pub(crate) fn new(subject: Subject, is_json: bool) -> Self {
        let format = if is_json { Format::Json } else { Format::Text };
        Self { format, subject, has_missed: false }
    }

    /// Says why something that was asked for was not done. The command then exits 1.
    pub(crate) fn miss(&mut self, reason: impl Display) {
        output::note(reason);
        self.has_missed = true;
    }

    /// Applies `change` to each key, says why it left any alone, and counts the others.
    pub(crate) async fn change_each<E: Into<anyhow::Error>>(
        &mut self,
        keys: &[Key],
        change: impl AsyncFn(&Key) -> Result<Change, E>,
    ) -> Result<u64> {
        let (noun, if_done) = match self.subject {
            Subject::Event => ("event", "; replay --force runs it again and repeats its effects"),
            Subject::Delivery => ("delivery", ""),
        };
        let mut changed = 0;
        for key in distinct(keys) {
            match change(key).await.map_err(Into::into)? {
                Change::Made => changed += 1,
                Change::NotFound => self.miss(format!("there is no {noun} {key}")),
                Change::Running => self.miss(format!("{key} is running, so it was left alone")),
                Change::Blocked => self.miss(format!(
                    "{key} is blocked, so it keeps its place; `show` tells which {noun} it waits for"
                )),
                Change::AlreadyDone => self.miss(format!(
                    "{key} is done, so it was left alone{if_done}"
                )),
                _ => self.miss(format!("{key} was left alone")),
            }
        }
        Ok(changed)
    }

    pub(crate) fn exit_code(self) -> Result<ExitCode> {
        output::ensure_written()?;
        Ok(if self.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// A key that is given twice counts once, or a forced replay could run its event twice.
pub(crate) fn distinct(keys: &[Key]) -> Vec<&Key> {
    let mut seen = HashSet::new();
    keys.iter().filter(|key| seen.insert(*key)).collect()
}
