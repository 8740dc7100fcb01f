use std::time::{Duration, SystemTime};

use tower_webhook::{
    Verifier,
    scheme::{Field, Part, TimeFormat},
};

use super::{
    input::Input,
    reach::reached,
    support::{NOW, SECRET, head, hex_hmac, hmac_scheme, now},
    times::read_date,
};

const SECOND: i128 = 1_000_000_000;
const WORDS: &[&str] = &["0", "2", "6", "-", "+", ".", ":", "Z", "é", "+00:00", "-07:00"];

/// A date with an offset passes if, and only if, a second reading of it lies in the window.
pub fn offsets(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let tolerance = Duration::from_secs(input.pick(&[300, 3650 * 86_400]));
    let (hours, minutes) = (input.below(25), input.pick(&[0, 0, 30, 45, 59, 60]));
    let (sign, offset) = (input.pick(&['+', '-']), (hours * 3600 + minutes * 60) as u64);
    let time = input.pick(&[NOW, NOW - 300, NOW + 300, NOW - 301, NOW + 301]);
    let local = Duration::from_secs(if sign == '+' { time + offset } else { time - offset });
    let mut text = humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + local).to_string();
    text.truncate(input.pick(&[19, 19, 23, 29]));
    let mut text = format!("{text}{sign}{hours:02}:{minutes:02}").into_bytes();
    for _ in 0..input.below(3) {
        input.edit(&mut text, WORDS);
    }

    let signature = hex_hmac(&[&text]);
    let Some(head) = head("/", [("signature", signature.as_bytes()), ("time", &text)]) else {
        return;
    };
    let scheme = hmac_scheme()
        .timestamp(Field::header("time"), TimeFormat::Rfc3339AnyOffset)
        .signs([Part::Body, Part::Timestamp])
        .tolerance(tolerance);
    let verified = Verifier::with_clock(scheme, [SECRET], now).unwrap().verify(&head, "").ok();
    let accepted = verified.map(|verified| {
        let since_1970 = verified.timestamp().unwrap().duration_since(SystemTime::UNIX_EPOCH);
        since_1970.unwrap().as_nanos() as i128
    });

    let reading = str::from_utf8(&text).ok().and_then(read);
    let expected =
        reading.filter(|time| time.abs_diff(i128::from(NOW) * SECOND) <= tolerance.as_nanos());
    reached(match (reading, expected) {
        (None, _) => "malformed",
        (_, None) => "outside the window",
        _ if sign == '+' => "east accepted",
        _ => "west accepted",
    });
    assert_eq!(accepted, expected, "\"{}\"", text.escape_ascii());
}

/// Nanoseconds since 1970.
fn read(text: &str) -> Option<i128> {
    if text.ends_with('Z') {
        return read_date(text).map(|time| time as i128);
    }
    let (local, offset) = text.split_at(text.rfind(['+', '-'])?);
    let mut offsets = (0..24).flat_map(|hours| (0..60).map(move |minutes| (hours, minutes)));
    let (hours, minutes) = offsets.find(|&(hours, minutes): &(u8, u8)| {
        let digits = [hours / 10, hours % 10, b':' - b'0', minutes / 10, minutes % 10];
        offset.as_bytes()[1..] == digits.map(|digit| digit + b'0')
    })?;
    let east = (i128::from(hours) * 60 + i128::from(minutes)) * 60 * SECOND;
    let local = read_date(&format!("{local}Z"))? as i128;
    Some(if offset.starts_with('+') { local - east } else { local + east })
}
