//! What a command tells of its work on stored events.

use std::{collections::HashSet, fmt::Display, process::ExitCode};

use anyhow::Result;
use tower_webhook::{Key, inbox::Change, store::StoreError};

use crate::{format::Format, output};

pub(crate) struct Report {
    pub(crate) format: Format,
    has_missed: bool,
}

impl Report {
    pub(crate) fn new(is_json: bool) -> Self {
        Self { format: if is_json { Format::Json } else { Format::Text }, has_missed: false }
    }

    /// Says why something that was asked for was not done. The command then exits 1.
    pub(crate) fn miss(&mut self, reason: impl Display) {
        output::note(reason);
        self.has_missed = true;
    }

    /// Applies `change` to each event, says why it left any alone, and counts the others.
    pub(crate) async fn change_each(
        &mut self,
        keys: &[Key],
        change: impl AsyncFn(&Key) -> Result<Change, StoreError>,
    ) -> Result<u64> {
        let mut changed = 0;
        for key in distinct(keys) {
            match change(key).await? {
                Change::Made => changed += 1,
                Change::NotFound => self.miss(format!("there is no event {key}")),
                Change::Running => self.miss(format!("{key} is running, so it was left alone")),
                Change::Blocked => self.miss(format!(
                    "{key} is blocked, so it keeps its place; `show` tells which event it waits for"
                )),
                Change::AlreadyDone => self.miss(format!(
                    "{key} is done, so it was left alone; replay --force runs it again and repeats its effects"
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
