use super::{
    input::Input,
    reach::{reached, reached_if},
    senders::{Delivery, Piece::*, Sender},
    support::{FORM, assert_hides, head, positions},
};

const PREFIXES: &[&str] = &[
    "v1,",
    "v1=00000000:",
    "v1=",
    "v0=",
    "h1=",
    "sha1=",
    "sha256=",
    "hmac-sha256=",
    "signature=",
    "Basic ",
    "HMAC ",
];
const JOINTS: &[&str] = &[",", ", ", " ", ";", "; ", " , ", ",\t", ",,"];
const WORDS: &[&str] = &[",", " ", ";", "=", "\t", "t=", "ts=", "v1,", "v1a,", "v1=", "0", "A"];

type Lines<'a> = Vec<(&'a str, Vec<u8>)>;

/// However a proxy splits, repeats or rejoins the headers, a request passes if it has the genuine
/// signature and one id and time, and not otherwise.
pub fn headers(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let sender = Sender::choose(input);
    let delivery = sender.sign(b"/", b"msg_1", b"{}").unwrap();

    let is_signed = !input.one_in(4);
    let mut lines = signature_lines(input, sender, &delivery, is_signed);
    let signature_lines = lines.len();
    let mut conflicts = false;
    let time_name =
        sender.time_header.as_ref().or(sender.time_entry.and(Some(&sender.signature_header)));
    for (name, piece) in [(sender.id_header.as_ref(), Id), (time_name, Time)] {
        let Some(name) = name else { continue };
        let prefix = sender.time_entry.filter(|_| piece == Time).unwrap_or_default();
        let mut values = vec![[prefix.as_bytes(), &delivery[piece]].concat(); 1 + input.below(3)];
        if input.one_in(10) {
            let mut other = values[0].clone();
            *other.last_mut().unwrap() ^= 1;
            values.insert(input.below(values.len() + 1), other);
            conflicts = true;
        }
        lines.extend(joined(input, name, values, &[",", ", "]));
    }
    let turn = input.below(lines.len());
    lines.rotate_left(turn);
    let is_garbled = input.one_in(3);
    if is_garbled {
        for _ in 0..=input.below(3) {
            let line = input.below(lines.len());
            input.edit(&mut lines[line].1, WORDS);
        }
    }

    let label = ("content-type", FORM.into());
    let Some(head) = head(&delivery[Url], lines.iter().cloned().chain([label])) else { return };
    let result = sender.verifier.verify(&head, delivery[Body].clone());
    assert_hides(&format!("{result:?}"), sender.secret);
    if is_garbled {
        reached_if(result.is_ok(), "garbled and passed");
        reached_if(result.is_err(), "garbled and refused");
        assert!(result.is_err() || holds_signature(&lines, &delivery), "passed {lines:?}");
        return;
    }
    reached(match (is_signed, conflicts) {
        (true, false) if signature_lines > 1 => "split",
        (true, false) => "joined",
        (true, true) => "two ids or times",
        (false, _) => "only near misses",
    });
    let shown = || Vec::from_iter(lines.iter().map(|(name, line)| (name, str::from_utf8(line))));
    assert_eq!(result.is_ok(), is_signed && !conflicts, "{}: {:?}", sender.name, shown());
}

fn signature_lines<'a>(
    input: &mut Input<'_>,
    sender: &'a Sender,
    delivery: &Delivery,
    is_signed: bool,
) -> Lines<'a> {
    let (name, genuine) = (&sender.signature_header, &delivery[Signature]);
    if sender.signs.is_empty() {
        let token = if is_signed { genuine.clone() } else { near_miss(input, genuine) };
        let repeats = vec![token; 1 + input.below(3)];
        return joined(input, name, repeats, &[",", ", "]);
    }
    // A key pair is tried on four signatures at most.
    let mut entries = Vec::from_iter((0..=input.below(3)).map(|_| near_miss(input, genuine)));
    for _ in 0..input.below(3) {
        entries.push(input.pick(&["v0=x", "v2,abc", "v1", "v1=", "=", "é"]).into());
    }
    if is_signed {
        entries.push(genuine.clone());
    }
    let turn = input.below(entries.len());
    entries.rotate_left(turn);
    joined(input, name, entries, JOINTS)
}

/// The signature with one digit changed, or with its end cut off.
fn near_miss(input: &mut Input<'_>, genuine: &[u8]) -> Vec<u8> {
    let mut entry = genuine.to_vec();
    let at = entry.iter().rposition(|byte| *byte != b'=').unwrap() - input.below(24);
    if input.one_in(4) {
        entry.truncate(at);
    } else {
        entry[at] = if entry[at] == b'0' { b'4' } else { b'0' };
    }
    entry
}

/// Each value on a line of its own, or after the last one.
fn joined<'a>(
    input: &mut Input<'_>,
    name: &'a str,
    values: Vec<Vec<u8>>,
    joints: &[&str],
) -> Lines<'a> {
    let mut lines = Lines::new();
    for value in values {
        match lines.last_mut() {
            Some((_, line)) if !input.one_in(3) => {
                line.extend(input.pick(joints).bytes().chain(value))
            }
            _ => lines.push((name, value)),
        }
    }
    lines
}

/// In either case, with or without its padding.
fn holds_signature(lines: &Lines<'_>, delivery: &Delivery) -> bool {
    let entry = str::from_utf8(&delivery[Signature]).unwrap();
    let bare = PREFIXES.iter().find_map(|prefix| entry.strip_prefix(prefix)).unwrap_or(entry);
    let digits = bare.trim_end_matches('=').to_ascii_lowercase();
    lines
        .iter()
        .any(|(_, line)| !positions(&line.to_ascii_lowercase(), digits.as_bytes()).is_empty())
}
