use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};
use http::request::Parts;
use tower_webhook::{
    Verified, Verifier,
    scheme::{self, Scheme},
};

use super::{
    input::Input,
    objects::{Fields, WORDS, number, quoted, write},
    reach::{reached, reached_if},
    support::{NOW, SECRET, assert_hides, head, hex_hmac, now},
};

/// Where a sender signs some fields of its JSON, a body passes if, and only if, a second reading finds
/// each of them once, and signed.
pub fn fields(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    input.pick(&[adyen, graph, mailgun, mercado_pago])(input);
}

fn damaged(input: &mut Input<'_>, body: String) -> Vec<u8> {
    let mut body = body.into_bytes();
    if input.one_in(3) {
        input.edit(&mut body, WORDS);
    }
    body
}

fn verify(scheme: Scheme, secret: &str, head: &Parts, body: &[u8]) -> Option<Verified> {
    Verifier::with_clock(scheme, [secret], now).unwrap().verify(head, body.to_vec()).ok()
}

fn plain_head() -> Parts {
    head("/", [("content-type", "application/json")]).unwrap()
}

#[track_caller]
fn agree(verdict: &Option<Verified>, expected: Option<()>, body: &[u8], cases: [&'static str; 2]) {
    reached(cases[usize::from(expected.is_none())]);
    assert_eq!(verdict.is_some(), expected.is_some(), "{}", body.escape_ascii());
}

fn mac(content: &str) -> Vec<u8> {
    const_hex::decode(hex_hmac(&[content.as_bytes()])).unwrap()
}

const ADYEN_FIELDS: [&str; 8] = [
    "pspReference",
    "originalReference",
    "merchantAccountCode",
    "merchantReference",
    "value",
    "currency",
    "eventCode",
    "success",
];

fn adyen(input: &mut Input<'_>) {
    let items = Vec::from_iter((0..=input.below(2)).map(|_| {
        let reference = input.text(&["order", ":", "7"], 4);
        let mut values =
            ["88", "", "Shop", &reference, "1130", "EUR", "CAPTURE", "true"].map(String::from);
        let signature = BASE64.encode(mac(&values.join(":")));
        // The same signed text, split at another colon.
        if let Some((start, rest)) = reference.split_once(':').filter(|_| input.one_in(2)) {
            reached("adyen, colon moved");
            (values[2], values[3]) = (format!("Shop:{start}"), rest.into());
        }
        let mut fields =
            Vec::from_iter(ADYEN_FIELDS.into_iter().zip(values.map(|text| quoted(&text))));
        let amount = write(input, &Vec::from_iter(fields.drain(4..6)), 8);
        let data = format!(r#"{{"hmacSignature":"{signature}"}}"#);
        fields.extend([("amount", amount), ("additionalData", data)]);
        let item = write(input, &fields, 4);
        write(input, &[("NotificationRequestItem", item)], 12)
    }));
    let list = format!("[{}]", items.join(","));
    let body = write(input, &[("live", "true".into()), ("notificationItems", list)], 8);
    let body = damaged(input, body);

    let is_signed = |element: &&str| {
        let item = Fields::read(element.as_bytes())?.object("NotificationRequestItem")?;
        let amount = item.object("amount")?;
        let values = ADYEN_FIELDS.iter().map(|name| {
            let owner = if ["value", "currency"].contains(name) { &amount } else { &item };
            let text = owner.text(name)?.unwrap_or_default();
            (*name == "merchantReference" || !text.contains(':')).then_some(text)
        });
        let content = values.collect::<Option<Vec<_>>>()?.join(":");
        // No field of this object is signed, so it need not be read strictly.
        let data = item.raw("additionalData")??;
        let signature = data.split_once("\"hmacSignature\"")?.1.split('"').nth(1)?;
        let is_plain = Fields::read(data.as_bytes()).and_then(|data| data.text("hmacSignature")?);
        (BASE64.decode(signature).ok()? == mac(&content) && is_plain? == signature).then_some(())
    };
    let items = Fields::read(&body).and_then(|body| body.list("notificationItems"));
    let expected = items.and_then(|items| items.iter().try_for_each(is_signed));
    let verdict = verify(scheme::adyen(), &const_hex::encode(SECRET), &plain_head(), &body);
    agree(&verdict, expected, &body, ["adyen passed", "adyen refused"]);
}

fn graph(input: &mut Input<'_>) {
    let changes = Vec::from_iter((0..input.below(4)).map(|_| {
        let escaped = quoted(SECRET).replace(' ', "\\u0020");
        let secret = input
            .pick(&[&*quoted(SECRET), &quoted(SECRET), &escaped, &quoted(&SECRET[1..])])
            .into();
        let resource = quoted(&input.text(&["\"clientState\":", "é", "***"], 3));
        write(input, &[("resource", resource), ("clientState", secret)], 5)
    }));
    let body = write(input, &[("value", format!("[{}]", changes.join(" ,")))], 8);
    let body = damaged(input, body);

    let secrets = Fields::read(&body).and_then(|body| body.list("value")).and_then(|changes| {
        let secret = |change: &&str| {
            let change = Fields::read(change.as_bytes())?;
            let json = change.raw("clientState")??.to_owned();
            (change.text("clientState")?? == SECRET).then_some(json)
        };
        changes.iter().map(secret).collect::<Option<Vec<_>>>()
    });
    let verdict = verify(scheme::microsoft_graph(), SECRET, &plain_head(), &body);
    agree(&verdict, secrets.as_ref().map(drop), &body, ["graph passed", "graph refused"]);
    let Some((verified, secrets)) = verdict.zip(secrets) else { return };
    reached_if(secrets.len() > 1, "several secrets redacted");
    let whole = String::from_utf8(body).unwrap();
    let expected = secrets.iter().fold(whole, |text, json| text.replace(json, "\"***\""));
    assert_eq!(verified.redacted_body(), expected);
    assert_hides(&format!("{expected} {verified:?}"), SECRET);
}

fn mailgun(input: &mut Input<'_>) {
    const WINDOW: u64 = 9 * 3600;
    let time =
        input.pick(&[NOW, NOW, NOW - WINDOW, NOW - WINDOW - 1, NOW + WINDOW + 1]).to_string();
    let content = time.clone() + &input.text(&["0", "a", "\""], 4);
    // The same signed text, split at another digit.
    let (time, token) = content.split_at(input.pick(&[10, 10, 10, 10, 9]));
    let mut signatures = [&*content, "other"].map(|text| quoted(&hex_hmac(&[text.as_bytes()])));
    signatures.rotate_left(input.below(2));
    let [own, parents] = signatures;
    let time = if input.one_in(2) { quoted(time) } else { time.into() };
    let fields = [
        ("timestamp", time),
        ("token", quoted(token)),
        ("signature", own),
        ("parent-signature", parents),
    ];
    let signature = write(input, &fields, 3);
    let body = write(input, &[("signature", signature), ("event-data", "{}".into())], 6);
    let body = damaged(input, body);

    let expected = || {
        let whole = Fields::read(&body)?;
        let fields = whole.raw("event-data").and(whole.object("signature"))?;
        let time = fields.text("timestamp")??;
        let content = time.clone() + &fields.text("token")??;
        let mut offered =
            [fields.text("signature")?, fields.text("parent-signature")?].into_iter().flatten();
        let is_signed = offered.any(|text| const_hex::decode(text) == Ok(mac(&content)));
        (is_signed && number(&time)?.abs_diff(NOW) <= WINDOW).then_some(())
    };
    let verdict = verify(scheme::mailgun(), SECRET, &plain_head(), &body);
    agree(&verdict, expected(), &body, ["mailgun passed", "mailgun refused"]);
}

fn mercado_pago(input: &mut Input<'_>) {
    const WINDOW: u64 = 5 * 86_400;
    let content = |resource: &str, request: &str, time: &str| {
        let part = |label, value: &str| {
            if value.is_empty() { String::new() } else { format!("{label}:{value};") }
        };
        part("id", resource) + &part("request-id", request) + &part("ts", time)
    };
    let age = input.pick(&[0, 0, WINDOW, WINDOW + 1]);
    let time = ((NOW - age) * input.pick(&[1, 1000])).to_string();
    let signed_resource = input.pick(&["77", "ord01", "ORD01", ""]);
    let signed_request = input.pick(&["r-1", "r-1", ""]);
    let signed = content(signed_resource, signed_request, &time);
    let (mut resource, mut request) = (signed_resource.to_owned(), signed_request.to_owned());
    match input.below(10) {
        0 => resource = resource.to_uppercase(),
        1 => resource = input.text(&["7", "ord01", ";"], 3),
        2 => {
            request = input
                .text(&["r-1", ";", "2"], 3)
                .replace(|c: char| !c.is_ascii_graphic() || c == ',', "")
        }
        // The same signed text, with the request's id inside the resource's.
        3 => (resource, request) = (format!("{resource};request-id:{request}"), String::new()),
        _ => {}
    }
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.append_pair("data.id", &resource).append_pair("type", "payment");
    let repeated = input.one_in(6).then(|| input.pick(&[&*resource, "78"]));
    query.extend_pairs(repeated.map(|id| ("data.id", id)));
    let id = quoted(input.pick(&[&*resource, &resource, &resource, "78"]));
    let data = write(input, &[("id", id)], 5);
    let body = write(input, &[("id", "1".into()), ("data", data)], 6);
    let body = damaged(input, body);

    let expected = || {
        let in_body = Fields::read(&body)?.object("data")?.text("id")?;
        let is_signed = [&resource, &resource.to_ascii_lowercase()]
            .iter()
            .any(|resource| content(resource, &request, &time) == signed);
        let is_about_it =
            resource.is_empty() || in_body.is_none_or(|id| id.eq_ignore_ascii_case(&resource));
        let is_plain = !resource.contains(';')
            && !request.contains(';')
            && repeated.is_none_or(|id| id == resource);
        (is_signed && is_about_it && is_plain && age <= WINDOW).then_some(())
    };
    let mut entries =
        [format!("ts={time}"), format!("v1={}", hex_hmac(&[signed.as_bytes()])), "v2=0".into()];
    entries.rotate_left(input.below(3));
    let headers = [
        ("x-signature", entries.join(input.pick(&[",", ", "]))),
        ("x-request-id", request.clone()),
    ];
    let head = head(format!("/?{}", query.finish()), headers).unwrap();
    let verdict = verify(scheme::mercadopago(), SECRET, &head, &body);
    agree(&verdict, expected(), &body, ["mercado pago passed", "mercado pago refused"]);
}
