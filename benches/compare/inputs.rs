//! Deliveries as senders make them: JSON, among the headers that a proxy adds.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::Request;
use http_body::{Body, Frame, SizeHint};
use tower_webhook::Signer;

pub(crate) const SECRET: &str = "whsec_dGhlIDMyLWJ5dGUga2V5IG9mIGEgYmVuY2htYXJrISE=";
pub(crate) const KEY: &[u8] = b"the 32-byte key of a benchmark!!";

pub(crate) const SIZES: [(&str, usize); 4] =
    [("256 B", 256), ("1 KiB", 1 << 10), ("20 KiB", 20 << 10), ("1 MiB", 1 << 20)];

/// An object of exactly `size` bytes, with `first` and `last` as its outermost members.
pub(crate) fn json(first: &str, last: &str, size: usize, random: &mut fastrand::Rng) -> Bytes {
    let mut text = format!(r#"{{{first},"lines":["#);
    loop {
        let (sku, amount) = (word(12, random), random.u32(..100_000));
        let line = format!(
            r#"{{"sku":"{sku}","amount":{amount},"taxed":true,"tags":["a","b"],"note":null}},"#
        );
        if text.len() + line.len() + last.len() + 5 > size {
            break;
        }
        text += &line;
    }
    let padding = word(size - text.len() - last.len() - 5, random);
    format!(r#"{text}"{padding}"],{last}}}"#).into()
}

pub(crate) fn invoice(size: usize, random: &mut fastrand::Rng) -> Bytes {
    json(r#""type":"invoice.paid""#, r#""livemode":true"#, size, random)
}

/// A body that costs nothing to pass by value. A server moves its body in, with no clone.
pub(crate) fn lent(body: Bytes) -> Bytes {
    Bytes::from_static(body.to_vec().leak())
}

pub(crate) fn word(length: usize, random: &mut fastrand::Rng) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}

pub(crate) fn unsigned(body: Bytes) -> Request<Bytes> {
    Request::post("/webhooks")
        .header("host", "example.com")
        .header("user-agent", "Sender/1.0")
        .header("content-type", "application/json")
        .header("content-length", body.len())
        .header("accept", "*/*")
        .header("x-forwarded-for", "192.0.2.1")
        .header("x-forwarded-proto", "https")
        .body(body)
        .unwrap()
}

/// A Standard Webhooks delivery of a new event.
pub(crate) fn delivery(signer: &Signer, body: Bytes, random: &mut fastrand::Rng) -> Request<Bytes> {
    let mut request = unsigned(body);
    request
        .headers_mut()
        .insert("webhook-id", format!("msg_{}", word(27, random)).parse().unwrap());
    signer.sign(&mut request).unwrap();
    request
}

/// A body of known length that arrives in frames of 16 KiB, as over HTTP/2 or TLS.
pub(crate) struct Frames(pub(crate) Bytes);

impl Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let length = self.0.len().min(16 << 10);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(self.0.split_to(length)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}
