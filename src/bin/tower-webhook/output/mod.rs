//! Everything that the commands print. No control character gets through.
//!
//! A failed write stops nothing: the exit code must still tell the verdict.

mod spool;

use std::{
    fmt::{Display, Write as _},
    fs,
    io::{self, ErrorKind, Write, stderr, stdout},
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use serde_json::Value;

use self::spool::Spool;
use crate::util::text::printable;

/// How long an exiting process waits for each stream's queued lines to be read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static FIRST_FAILURE: OnceLock<io::Error> = OnceLock::new();
static SPOOLS: OnceLock<Spools> = OnceLock::new();

struct Spools {
    stdout: Arc<Spool>,
    stderr: Arc<Spool>,
}

/// From now on, printing queues the line and never blocks. A server must go on, and must be able to
/// stop, when nothing reads its output.
pub(crate) fn write_in_background() -> io::Result<()> {
    let _ = SPOOLS.set(Spools { stdout: Spool::start(stdout())?, stderr: Spool::start(stderr())? });
    Ok(())
}

/// Gives queued lines a last chance to be written, before the process exits.
pub(crate) fn flush() {
    let Some(spools) = SPOOLS.get() else { return };
    if !spools.stdout.flush(FLUSH_TIMEOUT) {
        note("the last lines of standard output were dropped, because it was not read in time");
    }
    spools.stderr.flush(FLUSH_TIMEOUT);
}

pub(crate) fn line(text: impl Display) {
    write_stdout((escaped(text) + "\n").into());
}

fn write_stdout(line: Vec<u8>) {
    if let Some(spools) = SPOOLS.get() {
        spools.stdout.push(line);
    } else if let Err(error) = stdout().write_all(&line) {
        let _ = FIRST_FAILURE.set(error);
    }
}

/// Standard output for the log, which writes each event as one whole line that is escaped already.
pub(crate) struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write_stdout(line.into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Fails if a line could not be written, for a command whose output is its result. A closed pipe is
/// no failure, because a reader such as `head` has all that it wants.
pub(crate) fn ensure_written() -> anyhow::Result<()> {
    let failure = FIRST_FAILURE.get().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    failure.map_or(Ok(()), |error| Err(anyhow::anyhow!("cannot write the output: {error}")))
}

/// Prints a line on standard error, apart from the output that a script reads.
pub(crate) fn note(text: impl Display) {
    let line = format!("tower-webhook: {}\n", escaped(text));
    match SPOOLS.get() {
        Some(spools) => spools.stderr.push(line.into()),
        None => drop(stderr().write_all(line.as_bytes())),
    }
}

/// One object on one line, in ASCII, since JSON itself lets DEL and the C1 controls stay raw.
pub(crate) fn json(object: &Value) {
    let mut text = String::new();
    for unit in object.to_string().encode_utf16() {
        let _ = match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => text.write_char(byte.into()),
            _ => write!(text, "\\u{unit:04x}"),
        };
    }
    write_stdout((text + "\n").into());
}

/// Writes exact bytes to a file, since they could not be printed.
pub(crate) fn save(path: &Path, body: &[u8]) -> anyhow::Result<()> {
    fs::write(path, body).with_context(|| format!("cannot write {}", path.display()))
}

/// Escapes control characters. A backslash stays single, so that JSON and text that is escaped
/// already read as they are.
pub(crate) fn escaped(text: impl Display) -> String {
    let text = text.to_string();
    Vec::from_iter(text.split('\\').map(|piece| printable(piece, usize::MAX))).join("\\")
}

/// An error and its causes, without those that an outer message has quoted already.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
