//! Deliveries as each sender makes them, signed without the crate's help.

use std::sync::LazyLock;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use hmac::{Hmac, KeyInit, Mac};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    keys::{RsaKey, jwt},
    support::{Delivery, NOW, SECRET, time},
};

pub(crate) const WEBHOOK_ID: &str = "1JE4291016473214C";
pub(crate) const TOPIC: &str = "arn:aws:sns:eu-west-1:123456789012:orders";
pub(crate) const AUDIENCE: &str = "https://hooks.example.com/hook";
pub(crate) const ACCOUNT: &str = "push@shop.iam.gserviceaccount.com";
pub(crate) const SUBSCRIBE_URL: &str =
    "https://sns.eu-west-1.amazonaws.com/?Action=ConfirmSubscription&Token=2336412f37fb";
pub(crate) const ADYEN_KEY: &str = "44782def547aaa06c910c43932b1eb0c";

pub(crate) fn hmac(key: impl AsRef<[u8]>, content: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_ref()).unwrap();
    mac.chain_update(content).finalize().into_bytes().to_vec()
}

fn date() -> String {
    humantime::format_rfc3339_seconds(time(NOW)).to_string()
}

pub(crate) fn paypal_url(key_id: &str) -> String {
    format!("https://api.paypal.com/v1/notifications/certs/CERT-{key_id}")
}

pub(crate) fn paypal(key: &RsaKey, transmission: &str, body: impl Into<Vec<u8>>) -> Delivery {
    let body = body.into();
    let content = format!("{transmission}|{}|{WEBHOOK_ID}|{}", date(), crc32fast::hash(&body));
    Delivery::new(body)
        .set("paypal-transmission-id", transmission)
        .set("paypal-transmission-time", &date())
        .set("paypal-transmission-sig", &STANDARD.encode(key.sign(&content)))
        .set("paypal-auth-algo", "SHA256withRSA")
        .set("paypal-cert-url", &paypal_url(key.id))
}

pub(crate) fn sns_url(key_id: &str) -> String {
    let name = key_id.replace('-', "");
    format!("https://sns.eu-west-1.amazonaws.com/SimpleNotificationService-{name}.pem")
}

pub(crate) fn sns(key: &RsaKey, kind: &str, topic: &str, id: &str) -> Delivery {
    let date = date();
    let mut fields = vec![
        ("Message", "Order 7"),
        ("MessageId", id),
        ("Timestamp", &date),
        ("TopicArn", topic),
        ("Type", kind),
    ];
    if kind != "Notification" {
        fields.extend([("SubscribeURL", SUBSCRIBE_URL), ("Token", "2336412f37fb")]);
    }
    fields.sort_unstable();
    let content =
        String::from_iter(fields.iter().flat_map(|&(name, text)| [name, "\n", text, "\n"]));
    let mut body = Value::from_iter(fields);
    body["Signature"] = STANDARD.encode(key.sign(&content)).into();
    body["SignatureVersion"] = "2".into();
    body["SigningCertURL"] = sns_url(key.id).into();
    Delivery::new(body.to_string())
}

pub(crate) fn pubsub(key: &RsaKey, id: &str) -> Delivery {
    let claims = json!({
        "iss": "https://accounts.google.com", "aud": AUDIENCE, "email": ACCOUNT, "email_verified": true,
        "iat": NOW, "exp": NOW + 3600,
    });
    let token = jwt(&json!({ "alg": "RS256", "kid": key.id }), &claims, |signed| key.sign(signed));
    let body =
        json!({ "message": { "messageId": id }, "subscription": "projects/p/subscriptions/s" });
    Delivery::new(body.to_string()).set("authorization", &format!("Bearer {token}"))
}

/// Plaid's keys are on P-256, so each RSA key of the tests has a counterpart with its id.
fn plaid_key(key: &RsaKey) -> &'static EcdsaKeyPair {
    static PAIRS: LazyLock<[EcdsaKeyPair; 2]> = LazyLock::new(|| {
        [(); 2].map(|()| {
            let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
            EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).unwrap()
        })
    });
    &PAIRS[usize::from(key.id == "key-two")]
}

pub(crate) fn plaid_jwk(key: &RsaKey) -> Value {
    let (x, y) = plaid_key(key).public_key().as_ref()[1..].split_at(32);
    let [x, y] = [x, y].map(|part| URL_SAFE_NO_PAD.encode(part));
    json!({ "kty": "EC", "crv": "P-256", "kid": key.id, "x": x, "y": y, "expired_at": null })
}

pub(crate) fn plaid(key: &RsaKey, id: &str) -> Delivery {
    let body = json!({ "webhook_type": "ITEM", "item_id": id }).to_string();
    let claims =
        json!({ "iat": NOW, "request_body_sha256": const_hex::encode(Sha256::digest(&body)) });
    let token = jwt(&json!({ "alg": "ES256", "kid": key.id }), &claims, |signed| {
        plaid_key(key).sign(&SystemRandom::new(), signed.as_bytes()).unwrap().as_ref().into()
    });
    Delivery::new(body).set("plaid-verification", &token)
}

pub(crate) fn mailgun(token: &str, event: &Value) -> Delivery {
    let signature = const_hex::encode(hmac(SECRET, &format!("{NOW}{token}")));
    let signature = json!({ "timestamp": NOW.to_string(), "token": token, "signature": signature });
    Delivery::new(json!({ "signature": signature, "event-data": event }).to_string())
}

pub(crate) fn mercadopago(request_id: &str, action: &str) -> Delivery {
    let signature =
        const_hex::encode(hmac(SECRET, &format!("id:77;request-id:{request_id};ts:{NOW};")));
    Delivery::new(json!({ "id": 1, "action": action, "data": { "id": "77" } }).to_string())
        .to("/hook?data.id=77")
        .set("x-request-id", request_id)
        .set("x-signature", &format!("ts={NOW},v1={signature}"))
}

pub(crate) fn adyen(event_code: &str, reason: &str) -> Delivery {
    let content = format!("8835::Shop:order:7:1130:EUR:{event_code}:true");
    let signature = STANDARD.encode(hmac(const_hex::decode(ADYEN_KEY).unwrap(), &content));
    let item = json!({
        "pspReference": "8835", "merchantAccountCode": "Shop", "merchantReference": "order:7",
        "amount": { "value": 1130, "currency": "EUR" }, "eventCode": event_code, "success": "true",
        "reason": reason, "additionalData": { "hmacSignature": signature },
    });
    Delivery::new(json!({ "notificationItems": [{ "NotificationRequestItem": item }] }).to_string())
}
