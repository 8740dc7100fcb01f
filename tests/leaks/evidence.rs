//! Keeps all that comes out, by where it came from.

use std::{error::Error, fmt::Debug, io, iter::successors, sync::Mutex};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Source {
    Logs,
    /// `Debug` and `Display` output, errors included.
    Values,
    Replies,
    Metrics,
    Stored,
    Command,
}

static KEPT: [Mutex<Vec<u8>>; 6] = [const { Mutex::new(Vec::new()) }; 6];

impl Source {
    pub(crate) fn keep(self, bytes: impl AsRef<[u8]>) {
        KEPT[self as usize].lock().unwrap().extend(bytes.as_ref());
    }

    pub(crate) fn take(self) -> Vec<u8> {
        std::mem::take(&mut KEPT[self as usize].lock().unwrap())
    }
}

impl io::Write for Source {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.keep(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn shown<T: Debug>(value: T) -> T {
    Source::Values.keep(format!("{value:?}\n{value:#?}\n"));
    value
}

pub(crate) fn show_error(error: &(dyn Error + 'static)) {
    for cause in successors(Some(error), |error| (*error).source()) {
        shown((cause, cause.to_string()));
    }
}

pub(crate) fn show_result<T: Debug, E: Error + 'static>(result: Result<T, E>) -> Option<T> {
    result.inspect_err(|error| show_error(error)).ok().map(shown)
}
