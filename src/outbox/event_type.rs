//! The types of messages, and the patterns with which endpoints choose among them.

use super::error::{Result, require};
use crate::util::text::{printable, trim};

const MAX_TYPE: usize = 128;
const MAX_PATTERNS: usize = 1024;
const ANY: &str = "*";

pub(super) fn check(event_type: &str) -> Result<()> {
    require(
        is_type(event_type),
        format_args!(
            "\"{}\" is not a type: use 1 to {MAX_TYPE} ASCII letters, digits and marks other than * and the comma, as in invoice.paid",
            printable(event_type, MAX_TYPE)
        ),
    )
}

fn is_type(text: &str) -> bool {
    (1..=MAX_TYPE).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"*,".contains(&byte))
}

/// Every pattern that matches the type.
pub(super) fn patterns_of(event_type: &str) -> Vec<String> {
    let prefixes =
        event_type.match_indices('.').map(|(dot, _)| format!("{}.*", &event_type[..dot]));
    [ANY.into(), event_type.into()].into_iter().chain(prefixes).collect()
}

pub(super) fn matches(patterns: &[String], event_type: &str) -> bool {
    patterns_of(event_type).iter().any(|pattern| patterns.contains(pattern))
}

/// The patterns in order, without any that another covers. None at all stands for every type.
pub(super) fn normalized(patterns: &[String]) -> Result<Vec<String>> {
    require(
        patterns.len() <= MAX_PATTERNS,
        format_args!("an endpoint has up to {MAX_PATTERNS} types"),
    )?;
    let mut all = Vec::from_iter(patterns.iter().map(|pattern| trim(pattern).to_owned()));
    for pattern in &all {
        require(
            pattern == ANY || is_type(pattern.strip_suffix(".*").unwrap_or(pattern)),
            format_args!(
                "\"{}\" is not a pattern: give a type such as invoice.paid, its start such as invoice.*, or *",
                printable(pattern, MAX_TYPE)
            ),
        )?;
    }
    all.extend(all.is_empty().then(|| ANY.into()));
    all.sort();
    all.dedup();
    let is_covered = |pattern: &String| {
        patterns_of(pattern)
            .iter()
            .any(|other| other != pattern && all.binary_search(other).is_ok())
    };
    Ok(all.iter().filter(|pattern| !is_covered(pattern)).cloned().collect())
}
