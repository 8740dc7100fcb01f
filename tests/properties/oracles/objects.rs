//! Writes JSON objects with the faults that fool parsers, and reads them a second way.

use serde_json::value::RawValue;

use super::input::Input;

pub(super) const WORDS: &[&str] =
    &["\"", "\\", ",", ":", "{", "}", "[", "]", " ", "0", "null", "\\n", "\\u0061", "\\ud800", "ſ"];

pub(super) fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

/// The object with these names and JSON values. One time in `odds`, something is done to one of them.
pub(super) fn write(input: &mut Input<'_>, fields: &[(&str, String)], odds: usize) -> String {
    let mut members =
        Vec::from_iter(fields.iter().map(|(name, json)| (quoted(name), json.clone())));
    if input.one_in(odds) {
        let at = input.below(fields.len());
        let name = fields[at].0;
        let escaped = format!("\"\\u{:04x}{}\"", name.as_bytes()[0], &name[1..]);
        let respelled =
            [name.into(), name.to_uppercase(), name.replace('s', "ſ").replace('k', "\u{212a}")];
        let spellings =
            [&*escaped, &quoted(&respelled[0]), &quoted(&respelled[1]), &quoted(&respelled[2])];
        let spelling = input.pick(&spellings).to_owned();
        let other = input.pick(&["null", "\"\"", "7", "true", "[]", "{}", "\"other\""]).to_owned();
        match input.below(5) {
            0 => members[at].0 = spelling,
            1 => members[at].1 = other,
            2 => drop(members.remove(at)),
            _ => members.insert(input.below(fields.len() + 1), (spelling, other)),
        }
    }
    let space = input.pick(&["", " ", "\n\t"]);
    let members =
        members.iter().map(|(name, json)| format!("{space}{name}{space}:{space}{json}{space}"));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

/// The fields of an object in which no two names are the same, whatever their case. Each method gives
/// `None` for what must be refused, and an inner `None` for what is absent.
pub(super) struct Fields<'a>(Vec<(String, &'a str)>);

impl<'a> Fields<'a> {
    pub(super) fn read(json: &'a [u8]) -> Option<Self> {
        let json = serde_json::from_slice::<&RawValue>(json).ok()?.get();
        let mut fields = Vec::<(String, &str)>::new();
        for pair in pieces(json.strip_prefix('{')?.strip_suffix('}')?).chunks(2) {
            let name = serde_json::from_str::<String>(pair[0]).ok()?;
            if fields.iter().any(|(earlier, _)| is_twin(earlier, &name)) {
                return None;
            }
            fields.push((name, pair[1]));
        }
        Some(Self(fields))
    }

    pub(super) fn raw(&self, name: &str) -> Option<Option<&'a str>> {
        match self.0.iter().find(|(own, _)| is_twin(own, name)) {
            Some((own, _)) if own != name => None,
            None | Some((_, "null")) => Some(None),
            Some((_, json)) => Some(Some(json)),
        }
    }

    pub(super) fn text(&self, name: &str) -> Option<Option<String>> {
        match self.raw(name)? {
            Some(json) if json.starts_with(['"', '[', '{']) => serde_json::from_str(json).ok(),
            other => Some(other.map(String::from)),
        }
    }

    pub(super) fn object(&self, name: &str) -> Option<Self> {
        Self::read(self.raw(name)?.unwrap_or("{}").as_bytes())
    }

    /// The elements of a list, which must have some.
    pub(super) fn list(&self, name: &str) -> Option<Vec<&'a str>> {
        let inside = self.raw(name)??.strip_prefix('[')?.strip_suffix(']')?;
        Some(pieces(inside)).filter(|elements| !elements.is_empty())
    }
}

fn is_twin(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|name| name.replace('ſ', "s").replace('\u{212a}', "k"));
    one.eq_ignore_ascii_case(&other)
}

/// Splits the inside of a valid object or list at its own commas and colons.
fn pieces(inside: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
    let is_separator = |character| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '[' | '{' => depth += 1,
            ']' | '}' => depth -= 1,
            other => return depth == 0 && matches!(other, ',' | ':'),
        }
        false
    };
    inside.split(is_separator).map(str::trim).filter(|piece| !piece.is_empty()).collect()
}

/// A whole number as a sender writes one.
pub(super) fn number(text: &str) -> Option<u64> {
    text.parse::<u64>().ok().filter(|number| number.to_string() == text)
}
