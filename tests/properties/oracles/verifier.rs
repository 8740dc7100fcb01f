use std::collections::BTreeSet;

use http::request::Parts;
use sha2::{Digest, Sha256};
use tower_webhook::Verified;

use super::{
    input::Input,
    reach::{reached, reached_if},
    senders::{Delivery, Piece::*, Sender},
    support::{assert_hides, positions},
};

const URL_WORDS: &[&str] =
    &["a", "/", "?", "?a=1", "&", "[", "]", "[]", "{}", "%3A", "%3a", ":", "%7B", "1", "hooks"];
const ID_WORDS: &[&str] = &["msg_1", "a", "7", ".", ":", ",", " ", ".1798761601", "é"];
const OPENINGS: &[&str] = &["", "{", "{}", "[]", "[{", "[ {", "A=1", "1798761601.", "0"];
/// With times inside the window, which a new split could take for the signed one.
const BODY_WORDS: &[&str] = &[
    r#""id":"evt_1""#,
    r#""type":"url_verification","challenge":"c""#,
    r#""events":[]"#,
    ",",
    "{",
    "}",
    "&B=%2A+",
    " ",
    ".",
    ":",
    "0",
    "Z",
    ".1798761601.",
    ":1798761601:",
    "2027-01-01T00:00:01Z",
];
const OTHER_TIMES: [&str; 2] = ["1798761601", "2027-01-01T00:00:01Z"];

/// Under every preset, a genuine delivery passes and no change to what was signed does.
pub fn verifier(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let sender = Sender::choose(input);
    let url = [&b"/"[..], &input.bytes(URL_WORDS, 3)].concat();
    let id = [&b"e"[..], &input.bytes(ID_WORDS, 2)].concat();
    let mut body = Vec::from(input.pick(OPENINGS));
    if !input.one_in(3) {
        body.extend(input.bytes(BODY_WORDS, 8));
    }
    let Some(genuine) = sender.sign(&url, &id, &body) else { return };
    let Some((genuine_head, verified)) = receive(sender, &genuine) else {
        let may_refuse = sender.signs.contains(&Url) && is_ambiguous(sender, &genuine);
        return assert!(may_refuse, "{} refused {genuine:?}", sender.name);
    };
    assert_eq!(verified.body(), &genuine[Body]);
    reached(&sender.name);

    let mut forged = genuine.clone();
    let case = change(input, sender, &mut forged);
    if input.one_in(4) {
        change(input, sender, &mut forged);
    }
    if forged == genuine || sender.head(&forged).is_none() {
        return;
    }
    reached(case);
    let Some((forged_head, accepted)) = receive(sender, &forged) else { return };
    reached_if(!sender.signs.is_empty(), "harmless change");
    let is_same = if sender.signs.is_empty() {
        let mut tokens = forged[Signature].split(|byte| *byte == b',');
        tokens.all(|token| credentials(token) == credentials(&genuine[Signature]))
    } else {
        vouched_for(sender, &forged_head, &accepted)
            == vouched_for(sender, &genuine_head, &verified)
    };
    assert!(is_same, "{} signed {genuine:?} and passed {forged:?}", sender.name);
}

/// A token without the name of its scheme of authentication, which HTTP reads in either case.
fn credentials(line: &[u8]) -> &[u8] {
    match line.trim_ascii().split_at_checked(6) {
        Some((name, rest)) if name.eq_ignore_ascii_case(b"Basic ") => rest.trim_ascii(),
        _ => line.trim_ascii(),
    }
}

fn receive(sender: &Sender, delivery: &Delivery) -> Option<(Parts, Verified)> {
    let (head, body) = (sender.head(delivery)?, delivery[Body].clone().into());
    let handshake = sender.verifier.handshake(&head, &body);
    let result = sender.verifier.verify(&head, body);
    // The lazy readers run on these bodies too, in case one of them panics.
    let read = result.as_ref().map(|verified| (verified.event_type(), verified.action()));
    let read = read.map_err(ToString::to_string).err();
    assert_hides(&format!("{handshake:?} {result:?} {read:?}"), sender.secret);
    Some((head, result.ok()?))
}

/// Whether it is of a shape that no sender of a signed URL uses, and that may be refused.
fn is_ambiguous(sender: &Sender, delivery: &Delivery) -> bool {
    let (url, body) = (&delivery[Url], &delivery[Body]);
    let is_json = body.starts_with(b"{") || body.starts_with(b"[{") || body == b"[]";
    match &*sender.name {
        "mandrill" | "twilio" => false,
        "trello" => {
            !(body.starts_with(b"{") && serde_json::from_slice::<serde_json::Value>(body).is_ok())
        }
        _ => !is_json || url.contains(&b'{') || url.ends_with(b"["),
    }
}

fn change(input: &mut Input<'_>, sender: &Sender, delivery: &mut Delivery) -> &'static str {
    match input.below(4) {
        0 | 1 if sender.signs.len() > 1 => move_boundary(input, sender, delivery),
        2 if sender.signs.starts_with(&[Id, Time]) => split_at_other_time(input, sender, delivery),
        _ => {
            let piece = match sender.signs {
                [] => Signature,
                _ if input.one_in(8) => input.pick(&[Method, Url, Id, Time, Signature]),
                signed => input.pick(signed),
            };
            input.edit(&mut delivery[piece], if piece == Url { URL_WORDS } else { BODY_WORDS });
            "edited"
        }
    }
}

/// Parts two neighbours at another place, so that the signed bytes stay as they are.
fn move_boundary(input: &mut Input<'_>, sender: &Sender, delivery: &mut Delivery) -> &'static str {
    let first = input.below(sender.signs.len() - 1);
    let (left, right) = (sender.signs[first], sender.signs[first + 1]);
    let delimiter = sender.delimiter.as_bytes();
    let joined = [&delivery[left], delimiter, &delivery[right]].concat();
    let mut cuts = positions(&joined, delimiter);
    if !input.one_in(3) {
        cuts.retain(|cut| cut.abs_diff(delivery[left].len()) <= 3);
    }
    let cut = input.pick(&cuts);
    delivery[left] = joined[..cut].into();
    delivery[right] = joined[cut + delimiter.len()..].into();
    "boundary moved"
}

/// Takes a time in the id or the body for the signed one. The signed bytes stay as they are.
fn split_at_other_time(
    input: &mut Input<'_>,
    sender: &Sender,
    delivery: &mut Delivery,
) -> &'static str {
    let joined =
        [Id, Time, Body].map(|piece| &delivery[piece][..]).join(sender.delimiter.as_bytes());
    let time = OTHER_TIMES[usize::from(sender.delimiter.is_empty())];
    let marked = [sender.delimiter, time, sender.delimiter].concat();
    let cuts = positions(&joined, marked.as_bytes());
    if cuts.is_empty() {
        return move_boundary(input, sender, delivery);
    }
    let cut = input.pick(&cuts);
    delivery[Id] = joined[..cut].into();
    delivery[Time] = time.into();
    delivery[Body] = joined[cut + marked.len()..].into();
    "split at another time"
}

/// What a handler may rely on, as far as the sender's design tells two requests apart.
fn vouched_for(sender: &Sender, head: &Parts, verified: &Verified) -> Vec<Vec<u8>> {
    let mut url = head.uri.path().to_owned();
    url.extend(head.uri.query().map(|query| format!("?{query}")));
    if matches!(&*sender.name, "mandrill" | "twilio") {
        return vec![decoded(&text_for_twilio(url, verified.body()))];
    }
    if sender.name == "hubspot" {
        for escaped in ":/?@!$'()*,;".chars() {
            url = url.replace(&format!("%{:02X}", u32::from(escaped)), &escaped.to_string());
        }
    }
    let (path, query) = url.split_once('?').unwrap_or((&url, ""));
    let parameters = query.split('&').map(|pair| Vec::from_iter(pair.splitn(2, '=').map(decoded)));
    let url = format!("{path} {} {:?}", url.contains('?'), Vec::from_iter(parameters));
    let read = |piece: &_| match piece {
        Method => head.method.as_str().into(),
        Url => url.clone().into(),
        Id => verified.id().unwrap_or_default().into(),
        Time => format!("{:?}", verified.timestamp()).into(),
        Body | Signature => verified.body().to_vec(),
    };
    sender.signs.iter().map(read).collect()
}

/// A query means the same however it is escaped.
fn decoded(text: &str) -> Vec<u8> {
    percent_encoding::percent_decode_str(&text.replace('+', " ")).collect()
}

/// Twilio, like Mandrill, signs its URL and its distinct fields as one text, and not where each of them ends.
fn text_for_twilio(url: String, body: &[u8]) -> String {
    let digest = format!("bodysha256={}", const_hex::encode(Sha256::digest(body)));
    if url.to_ascii_lowercase().ends_with(&digest) {
        return url;
    }
    let fields: BTreeSet<_> = form_urlencoded::parse(body).collect();
    fields.iter().fold(url, |text, (name, value)| text + name + value)
}
