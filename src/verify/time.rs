//! Reads a signed time and holds it to the window.

use std::time::Duration;

use crate::{
    clock::since_epoch,
    refusal::{Hint, Refusal, RefusalKind},
    scheme::TimeFormat,
};

/// The time since 1970, if it is within `tolerance` of `now`.
#[inline]
pub(super) fn check(
    text: &[u8],
    format: TimeFormat,
    now: Duration,
    tolerance: Duration,
) -> Result<Duration, Refusal> {
    let Some(signed_at) = parse(text, format) else {
        return Err(Refusal::new(RefusalKind::MalformedTimestamp).with_hint(malformed_hint(text)));
    };
    // Our time is rounded to the sender's resolution, or the window would lose up to a second.
    let now = if format == TimeFormat::Seconds { Duration::from_secs(now.as_secs()) } else { now };
    let Err(refusal) = within(signed_at, now, tolerance) else { return Ok(signed_at) };
    let other_units =
        [(TimeFormat::Milliseconds, Hint::Milliseconds), (TimeFormat::Seconds, Hint::Seconds)];
    let hint = other_units.into_iter().find_map(|(unit, hint)| {
        (unit != format && now.abs_diff(parse(text, unit)?) < now / 10).then_some(hint)
    });
    Err(refusal.with_hint(hint))
}

#[inline]
pub(super) fn within(
    signed_at: Duration,
    now: Duration,
    tolerance: Duration,
) -> Result<(), Refusal> {
    let skew = now.abs_diff(signed_at);
    if skew <= tolerance {
        return Ok(());
    }
    let kind = if signed_at < now { RefusalKind::Stale } else { RefusalKind::FromTheFuture };
    Err(Refusal::new(kind).with_skew(skew))
}

#[inline(always)]
pub(super) fn parse(text: &[u8], format: TimeFormat) -> Option<Duration> {
    match format {
        TimeFormat::Seconds => whole_number(text).map(Duration::from_secs),
        TimeFormat::Milliseconds => whole_number(text).map(Duration::from_millis),
        TimeFormat::Rfc3339 => date(text),
        TimeFormat::Rfc3339AnyOffset => date(text).or_else(|| date_with_offset(text)),
    }
}

/// Parses RFC 3339 that ends in an offset, which humantime does not.
#[inline(never)]
fn date_with_offset(text: &[u8]) -> Option<Duration> {
    let (local, &[sign, h1, h2, b':', m1, m2]) = text.split_last_chunk()? else { return None };
    let number = |tens: u8, ones: u8| {
        Some(u64::from(char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?))
    };
    let (hours, minutes) = (
        number(h1, h2).filter(|hours| *hours < 24)?,
        number(m1, m2).filter(|minutes| *minutes < 60)?,
    );
    let (local, offset) =
        (date(&[local, b"Z"].concat())?, Duration::from_secs(hours * 3600 + minutes * 60));
    match sign {
        b'+' => local.checked_sub(offset),
        b'-' => local.checked_add(offset),
        _ => None,
    }
}

/// Parses RFC 3339 in UTC. The end is checked here first, because humantime accepts other bytes around
/// the zone, and the start of a signed body could be shifted there.
fn date(text: &[u8]) -> Option<Duration> {
    let text = str::from_utf8(text).ok()?;
    let local = text.strip_suffix('Z').or_else(|| text.strip_suffix("+00:00"))?;
    match local.as_bytes().get("2027-01-01T00:00:00".len()..)? {
        [] => {}
        [b'.', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => {}
        _ => return None,
    }
    humantime::parse_rfc3339(text).ok().map(since_epoch)
}

/// Parses digits, with no sign and no leading zero. Either would let a neighbouring byte of the signed
/// content be shifted into the time.
#[inline]
fn whole_number(text: &[u8]) -> Option<u64> {
    match text {
        [] | [b'0', _, ..] => None,
        _ if text.len() > u64::MAX.ilog10() as usize => {
            text.iter().all(u8::is_ascii_digit).then_some(u64::MAX)
        }
        _ => text.iter().try_fold(0, |number, digit| {
            digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'))
        }),
    }
}

fn malformed_hint(text: &[u8]) -> Option<Hint> {
    let numbers_around = |mark: u8| {
        text.contains(&mark)
            && text.split(|byte| *byte == mark).all(|piece| {
                let piece = piece.trim_ascii();
                !piece.is_empty() && piece.iter().all(u8::is_ascii_digit)
            })
    };
    [(b'.', Hint::FractionalTime), (b',', Hint::ConflictingValues)]
        .into_iter()
        .find_map(|(mark, hint)| numbers_around(mark).then_some(hint))
}
