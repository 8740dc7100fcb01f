use base64::{Engine, engine::general_purpose::STANDARD};
use sha2::{Digest, Sha256};
use tower_webhook::{
    Verifier,
    scheme::{self, Setting},
};

use super::{
    input::Input,
    reach::reached,
    support::{NOW, SECRET, head, hex_hmac, now},
};

const WORDS: &[&str] = &["(", ")", "\"", ";", " ", ",", "=", "\\", "0", "\"@path\"", ";sf", "?1"];
const BODY: &str = "{}";
/// A query, and the value of its parameter `a b` in a base, unless that is absent or repeated.
const QUERIES: [(&str, Option<&str>); 6] = [
    ("", None),
    ("?", None),
    ("?a+b=c+d", Some("c%20d")),
    ("?x=1&a%20b=%c3%a9~", Some("%C3%A9%7E")),
    ("?a+b", Some("")),
    ("?a+b=1&a%20b=1", None),
];

/// A signature under RFC 9421 passes if, and only if, it covers enough and is over the base that a second
/// writer makes. Once it has, no change to what it covers passes.
pub fn signature_base(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let authority = input.pick(&["example.com", "example.com:8443"]);
    let (path, (query, parameter)) = (input.pick(&["/", "/a", "/a%2Fb/"]), input.pick(&QUERIES));
    let lines =
        Vec::from_iter((0..input.below(3)).map(|_| input.bytes(&["a", " ", ",", "\"", "é"], 4)));
    let joined = Vec::from_iter(lines.iter().map(|line| line.trim_ascii())).join(&b", "[..]);
    let digest = format!("sha-256=:{}:", STANDARD.encode(Sha256::digest(BODY)));
    let text = |text: &str| Some(text.as_bytes().to_vec());
    // How many times in eight each is covered, and its value if it has one.
    let components = [
        (7, r#""@method""#, text("POST")),
        (7, r#""content-digest""#, text(&digest)),
        (4, r#""@target-uri""#, text(&format!("https://{authority}{path}{query}"))),
        (6, r#""@authority""#, text(authority)),
        (6, r#""@path""#, text(path)),
        (2, r#""@scheme""#, text("https")),
        (2, r#""@request-target""#, text(&format!("{path}{query}"))),
        (2, r#""@query""#, text(if query.is_empty() { "?" } else { query })),
        (2, r#""@query-param";name="a%20b""#, parameter.and_then(text)),
        (3, r#""x-list""#, (!lines.is_empty()).then_some(joined)),
    ];
    let mut covered = Vec::from_iter(
        components
            .iter()
            .filter(|(odds, ..)| input.below(8) < *odds)
            .map(|(_, name, value)| (*name, value.clone())),
    );
    if input.one_in(8) {
        // These have no value: one that is repeated, not in lower case, not a request's, or not supported.
        let repeated = covered.first().map_or(r#""absent""#, |(name, _)| name);
        covered
            .push((input.pick(&[repeated, r#""X-List""#, r#""@status""#, r#""x-list";sf"#]), None));
    }
    let turn = input.below(covered.len().max(1));
    covered.rotate_left(turn);

    let age = input.pick(&[0, 0, 0, 300, 301]);
    let (ending, is_fit) = input.pick(&[
        ("", true),
        (r#";alg="hmac-sha256";nonce="a\"b""#, true),
        (";expires=1798761600", true),
        (r#";tag="t";other"#, true),
        (";expires=1798761599", false),
        (r#";alg="ed25519""#, false),
    ]);
    let names = Vec::from_iter(covered.iter().map(|(name, _)| *name));
    let parameters = format!(r#";created={};keyid="key"{ending}"#, NOW - age);
    let mut base = Vec::new();
    for (name, value) in &covered {
        base.extend([name.as_bytes(), b": ", value.as_deref().unwrap_or_default(), b"\n"].concat());
    }
    base.extend(format!("\"@signature-params\": ({}){parameters}", names.join(" ")).bytes());
    let signature =
        format!("ours=:{}:", STANDARD.encode(const_hex::decode(hex_hmac(&[&base])).unwrap()));

    let (space, before) =
        (input.pick(&["", " "]), input.pick(&["", r#"proxy=("@path");keyid="other", "#]));
    let list =
        format!("{before}ours=({space}{}{space}){parameters}", names.join(&format!(" {space}")));
    let scheme = scheme::rfc9421()
        .setting(Setting::Keyid, "key")
        .setting(Setting::Alg, "hmac-sha256")
        .public_origin(format!("https://{authority}"));
    let verifier = Verifier::with_clock(scheme, [STANDARD.encode(SECRET)], now).unwrap();
    let passes = |path: &str, list: &[u8], lines: &[Vec<u8>], body: &'static str| {
        let fixed = [
            ("signature-input", list),
            ("signature", signature.as_bytes()),
            ("content-digest", digest.as_bytes()),
        ];
        let headers = fixed.into_iter().chain(lines.iter().map(|line| ("x-list", &line[..])));
        head(format!("{path}{query}"), headers).map(|head| verifier.verify(&head, body).is_ok())
    };
    let Some(passed) = passes(path, list.as_bytes(), &lines, BODY) else { return };

    let has = |name| names.contains(&&*format!("\"{name}\""));
    let covers_enough = has("@method")
        && has("content-digest")
        && (has("@target-uri") || has("@authority") && has("@path"));
    let has_values = covered.iter().all(|(_, value)| value.is_some());
    reached(match (covers_enough, has_values) {
        (false, _) => "covers too little",
        (_, false) => "no such component",
        _ if passed => "passed",
        _ => "wrong parameters",
    });
    assert_eq!(
        passed,
        covers_enough && has_values && is_fit && age <= 300,
        "{list}\n{}",
        base.escape_ascii()
    );
    if passed {
        let more_lines = [&lines[..], &[b"more".into()]].concat();
        assert_eq!(passes(path, list.as_bytes(), &more_lines, BODY), Some(!has("x-list")));
        let mut list = list.into_bytes();
        for _ in 0..input.below(3) {
            input.edit(&mut list, WORDS);
        }
        assert_ne!(passes("/other", &list, &lines, BODY), Some(true));
        assert_ne!(passes(path, &list, &lines, "{ }"), Some(true));
    }
}
