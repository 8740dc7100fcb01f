//! The inputs with which an oracle found a fault, written out so that they outlast its generator.

use http::Request;
use tower_webhook::{RefusalKind, Secret, Signer, Verifier, scheme, testing::ORIGIN};

use crate::oracles::support::{SECRET, head, hex_hmac, now};

#[test]
fn an_empty_list_cannot_move_into_a_signed_url() {
    for scheme in [scheme::square(), scheme::hubspot()] {
        let scheme = scheme.public_origin(ORIGIN);
        let mut request = Request::post("/[]?]").body("[]").unwrap();
        Signer::new(scheme.clone(), [SECRET]).unwrap().sign(&mut request).unwrap();
        let verifier = Verifier::new(scheme, [SECRET]).unwrap();

        let (mut head, body) = request.into_parts();
        verifier.verify(&head, body).unwrap();
        head.uri = "/[]?][]".parse().unwrap();
        verifier.verify(&head, "").unwrap_err();
    }
}

#[test]
fn a_key_pair_read_from_a_file_is_no_hmac_key_whatever_surrounds_it() {
    let key = "0701zkL6Pjhk2lMOhYCki2w+zMsWQU+p+Kz+Mr/6";
    for text in ["\u{a0}whsk_KEY", "\u{feff}whpk_KEY\r\n", "\"whpk_KEY\"\n"] {
        let secret = Secret::from_bytes(text.replace("KEY", key));
        let error = Verifier::new(scheme::standard(), [secret]).unwrap_err();
        assert!(error.to_string().contains("give it to Secret::new"), "{error}");
    }
}

#[test]
fn invisible_characters_inside_quotation_marks_are_ignored_too() {
    let key = "whsec_mVkZCKegAY4dt6hE42mtzvMplny5hIBO35BZbMnYGDgWli+467ihDg==";
    let pasted = format!("\n\"\r\n\r\n{key}\r\n\u{200b}\"\r\n");
    Verifier::new(scheme::standard(), [pasted]).unwrap();
}

#[test]
fn a_token_that_no_header_can_bring_is_an_error_at_set_up() {
    for token in ["988dd05f63add0a0      ", " 988dd05f63add0a0", "988dd05f\n63add0a0"] {
        let error = Verifier::new(scheme::telegram(), [Secret::from_bytes(token)]).unwrap_err();
        assert!(error.to_string().contains("cannot be sent in a header"), "{error}");
    }
}

#[test]
fn nothing_but_a_fraction_stands_between_a_time_and_its_zone() {
    let verifier = Verifier::with_clock(scheme::twitch(), [SECRET], now).unwrap();
    let deliver = |end: &str, body: &'static str| {
        let time = format!("2027-01-01T00:00:00{end}");
        let signature = format!("sha256={}", hex_hmac(&[b"e", time.as_bytes(), body.as_bytes()]));
        let headers = [
            ("twitch-eventsub-message-id", "e"),
            ("twitch-eventsub-message-timestamp", &time),
            ("twitch-eventsub-message-signature", &signature),
        ];
        verifier.verify(&head("/", headers).unwrap(), body)
    };
    deliver("Z", r#"{"Z":1}"#).unwrap();
    // The first has the signed bytes of the delivery above.
    for (end, body) in [(r#"Z{"Z"#, r#"":1}"#), (".+00:00", ""), (".Z", ""), (".5+abcdZ", "")] {
        assert_eq!(deliver(end, body).unwrap_err().kind(), RefusalKind::MalformedTimestamp);
    }
}
