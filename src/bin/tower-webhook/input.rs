//! Bodies, files, names and times, as people give them.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, stdin},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Method, Uri};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};
use tower_webhook::scheme::Field;

/// The largest file that is read as a body, well above what any sender sends.
const MAX_BODY: u64 = 128 << 20;
const MAX_TEXT: u64 = 1 << 20;
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// The exact bytes of a file, or of standard input for `-`.
pub(crate) fn body(path: &Path) -> Result<Vec<u8>> {
    let read = if path == "-" { bytes(stdin(), MAX_BODY) } else { file(path, MAX_BODY) };
    read.with_context(|| format!("cannot read the body from {}", path.display()))
}

/// A text file without its byte order mark. The errors do not name the path.
pub(crate) fn text(path: &Path) -> Result<String> {
    let text = String::from_utf8(file(path, MAX_TEXT)?).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is UTF-16 or binary; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The exact bytes of a key's file. The errors do not name the path.
pub(crate) fn key(path: &Path) -> Result<Vec<u8>> {
    file(path, MAX_TEXT)
}

/// A captured request as text. Its body may be binary, so bytes that are not text are replaced.
pub(crate) fn capture(path: &Path) -> Result<String> {
    let bytes = file(path, MAX_BODY)?;
    // Windows PowerShell writes redirected output as UTF-16, after this byte order mark.
    let Some(utf16) = bytes.strip_prefix(b"\xff\xfe") else {
        return Ok(String::from_utf8_lossy(&bytes).into());
    };
    let units = utf16.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    Ok(String::from_utf16_lossy(&Vec::from_iter(units)))
}

fn file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    bytes(File::open(path)?, limit)
}

fn bytes(source: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than {} MiB", limit >> 20);
    Ok(bytes)
}

/// A file, or standard input for `-`, to read piece by piece.
pub(crate) fn stream(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(stdin().lock()));
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Box::new(BufReader::new(file)))
}

pub(crate) fn method(text: &str) -> Result<Method> {
    Ok(text.to_ascii_uppercase().parse()?)
}

/// Refuses a value that looks like a flag. A secret may start with a hyphen, so in
/// `--secret $UNSET --inbox` clap would take `--inbox` for the secret.
pub(crate) fn not_a_flag<'a>(flag: &str, text: &'a str) -> Result<&'a str> {
    let name = text.strip_prefix("--").and_then(|rest| rest.split('=').next()).unwrap_or_default();
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    ensure!(!name.split('-').all(is_word), "{flag} has no value: another flag follows it");
    Ok(text)
}

/// The name of an endpoint or a header. A blank one is refused, because it is what an unset variable leaves.
pub(crate) fn name(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is blank");
    Ok(text.trim().into())
}

/// An id, a type or a tenant, which is matched as it is. An empty one is refused, as for [`name`].
pub(crate) fn exact(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "it is blank");
    Ok(text.into())
}

/// A place in a delivery.
pub(crate) fn field(text: &str) -> Result<Field> {
    Ok(match text.trim().split_once(':') {
        Some(("json", path)) if !path.is_empty() => Field::json(name(path)?),
        Some(("header", header)) if !header.is_empty() => Field::header(name(header)?),
        _ => bail!("give json:PATH or header:NAME, such as json:data.object.customer"),
    })
}

/// The path of a URL, without a query.
pub(crate) fn url_path(text: &str) -> Result<Uri> {
    let is_path = text.starts_with('/') && !text.contains(['?', '#']);
    text.parse()
        .ok()
        .filter(|_| is_path)
        .context("give a path such as /hooks/billing, with no query")
}

/// An RFC 3339 time, one with no offset that is then in UTC, or an age.
pub(crate) fn moment(text: &str) -> Result<SystemTime> {
    let text = text.trim();
    let moment = (OffsetDateTime::parse(text, &Rfc3339).ok().map(SystemTime::from))
        .or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?));
    moment.context("give a time such as 2027-01-01T00:00:00Z, or an age such as 2h")
}

pub(crate) fn delay(text: &str) -> Result<Duration> {
    let delay = humantime::parse_duration(text.trim())
        .map_err(|_| anyhow!("give a number and a unit, such as 500ms, 5s or 2m"))?;
    ensure!(delay <= MAX_DURATION, "it is longer than a year");
    Ok(delay)
}

pub(crate) fn timeout(text: &str) -> Result<Duration> {
    let timeout = delay(text)?;
    ensure!(!timeout.is_zero(), "it must be above zero");
    Ok(timeout)
}
