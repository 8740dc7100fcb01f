use std::time::{Duration, SystemTime};

use tower_webhook::{
    Verifier,
    scheme::{Field, Part, TimeFormat},
};

use super::{
    input::Input,
    reach::{reached, reached_if},
    support::{NOW, SECRET, head, hex_hmac, hmac_scheme},
};

const SECOND: u128 = 1_000_000_000;
const WORDS: &[&str] = &[
    "0",
    "1",
    "9",
    "60",
    "-",
    "+",
    ".",
    ":",
    "Z",
    "Z",
    "T",
    " ",
    "e3",
    "+00:00",
    "18446744073709551616",
];

/// A signed time passes if, and only if, a second reading of it lies in the window.
pub fn times(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let format = input.pick(&[TimeFormat::Seconds, TimeFormat::Milliseconds, TimeFormat::Rfc3339]);
    let tolerance = Duration::from_secs(input.pick(&[300, 1, 26 * 3600, 3650 * 86_400]));
    // Also the last second before 29 February 2028, and before 1 March 2100.
    let day = input.pick(&[NOW, 1_835_395_199, 4_107_542_399, 400_000_000]);
    let now = Duration::new(day, input.pick(&[0, 1, 500_000_000, 999_999_999]));

    let edge = input.pick(&[now, now - tolerance, now + tolerance]);
    let step = Duration::from_nanos(input.pick(&[0, 1, 1_000_000, 1_000_000_000, 1 << 46]));
    let time = if input.one_in(2) { edge + step } else { edge - step };
    let mut text = write(input, time, format).into_bytes();
    for _ in 0..input.below(3) {
        input.edit(&mut text, WORDS);
    }

    let scheme = hmac_scheme().tolerance(tolerance);
    let in_body = input.one_in(4);
    let (scheme, body, signed) = if in_body {
        let body = serde_json::json!({ "time": String::from_utf8_lossy(&text) }).to_string();
        (scheme.timestamp(Field::json("time"), format), body, &[][..])
    } else {
        let scheme = scheme.timestamp(Field::header("time"), format);
        (scheme.signs([Part::Timestamp, Part::Body]), String::new(), &text[..])
    };
    let signature = hex_hmac(&[signed, body.as_bytes()]);
    let Some(head) = head("/", [("signature", signature.as_bytes()), ("time", signed)]) else {
        return;
    };
    let verifier = Verifier::with_clock(scheme, [SECRET], move || SystemTime::UNIX_EPOCH + now);
    let accepted = verifier.unwrap().verify(&head, body).ok().map(|verified| {
        verified.timestamp().unwrap().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_nanos()
    });

    let reading = str::from_utf8(&text).ok().and_then(|text| read(text, format));
    // The window is measured in the sender's whole seconds, if that is all that it gives.
    let now =
        now.as_nanos() - if format == TimeFormat::Seconds { now.as_nanos() % SECOND } else { 0 };
    let expected = reading.filter(|time| time.abs_diff(now) <= tolerance.as_nanos());
    reached(match (reading, expected) {
        (None, _) => "malformed",
        (_, None) => "outside the window",
        _ if format == TimeFormat::Rfc3339 => "date accepted",
        _ => "number accepted",
    });
    reached_if(
        reading.is_some_and(|time| time.abs_diff(now) == tolerance.as_nanos()),
        "on the edge",
    );
    assert_eq!(accepted, expected, "{format:?} \"{}\" at {now} ns", text.escape_ascii());
}

fn write(input: &mut Input<'_>, time: Duration, format: TimeFormat) -> String {
    match format {
        TimeFormat::Seconds => time.as_secs().to_string(),
        TimeFormat::Milliseconds => time.as_millis().to_string(),
        _ => {
            let mut text =
                humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + time).to_string();
            text.truncate(input.pick(&[19, 21, 23, 29]));
            text + input.pick(&["Z", "Z", "+00:00"])
        }
    }
}

/// Nanoseconds since 1970.
fn read(text: &str, format: TimeFormat) -> Option<u128> {
    let whole = || text.parse::<u128>().ok().filter(|number| number.to_string() == text);
    match format {
        TimeFormat::Seconds => whole()?.checked_mul(SECOND),
        TimeFormat::Milliseconds => whole()?.checked_mul(SECOND / 1000),
        _ => read_date(text),
    }
}

pub(super) fn read_date(text: &str) -> Option<u128> {
    let text = text.strip_suffix('Z').or(text.strip_suffix("+00:00"))?;
    let (date, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let shape = date.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    if !shape.eq(*b"0000-00-00T00:00:00")
        || fraction.is_empty()
        || !fraction.bytes().all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let numbers = Vec::from_iter(date.split(['-', 'T', ':']).map(|part| part.parse().unwrap()));
    let [year, month, day, hour, minute, second]: [usize; 6] = numbers.try_into().unwrap();
    let leap_days = |year: usize| year / 4 - year / 100 + year / 400;
    if year < 1970 || hour > 23 || minute > 59 || second > 60 {
        return None;
    }
    let february = 28 + leap_days(year) - leap_days(year - 1);
    let lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    if !(1..=*lengths.get(month.checked_sub(1)?)?).contains(&day) {
        return None;
    }
    let before_year = (year - 1970) * 365 + leap_days(year - 1) - leap_days(1969);
    let days = before_year + lengths[..month - 1].iter().sum::<usize>() + day - 1;
    // A leap second counts as the one before it.
    let seconds = days as u128 * 86_400 + (hour * 3600 + minute * 60 + second.min(59)) as u128;
    Some(seconds * SECOND + format!("{fraction:0<9.9}").parse::<u128>().unwrap())
}
