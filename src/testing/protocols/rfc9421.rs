use bytes::Bytes;
use http::{HeaderValue, Request};
use sfv::{Dictionary, ListEntry, Parser};
use sha2::{Digest, Sha256};

use super::Sender;
use crate::{
    crypto::encode,
    scheme::{Encoding, Setting},
    sign::signed_url,
    testing::DeliveryError,
    verify::protocol::rfc9421::{DIGEST, INPUT, base},
};

const LABEL: &str = "sig1";

pub(super) fn sign(sender: &Sender, request: &mut Request<Bytes>) -> Result<(), DeliveryError> {
    let quoted = |setting| {
        let text = sender.scheme().receiver.first(setting).unwrap_or_default();
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    };
    let input = format!(
        r#"{LABEL}=("@method" "@target-uri" "content-digest");created={};keyid={};alg={}"#,
        sender.now.as_secs(),
        quoted(Setting::Keyid),
        quoted(Setting::Alg),
    );
    let digest = format!("sha-256=:{}:", encode(&Sha256::digest(request.body()), Encoding::Base64));
    for (name, text) in [(INPUT, &input), (DIGEST, &digest)] {
        request
            .headers_mut()
            .insert(name, HeaderValue::try_from(text).map_err(DeliveryError::new)?);
    }

    let inputs: Dictionary = Parser::new(&input).parse().map_err(DeliveryError::new)?;
    let url = signed_url(&sender.compiled, request.uri()).map_err(DeliveryError::new)?;
    let base = match (inputs.get(LABEL), url.parse()) {
        (Some(ListEntry::InnerList(input)), Ok(url)) => {
            base(input, request.method(), &url, request.headers())
        }
        _ => None,
    };
    let signature = sender.sign(base.ok_or_else(|| DeliveryError::new("the URL is malformed"))?);
    sender.set_signature_header(request.headers_mut(), format!("{LABEL}=:{signature}:"))
}
