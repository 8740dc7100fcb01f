//! Payment processors and banks.

use http::StatusCode;

use super::{base64_hmac, basic, days, hex_hmac, timed_entries};
use crate::scheme::{
    Algorithm, Encoding, EventNames, Field, Jwt, JwtTimes, KeyFormat, KeysFrom, Protocol, Scheme,
    Setting,
};

/// Adyen's standard webhooks. The secret is the HMAC key, in hex.
///
/// **Only eight fields of each item are signed**: `pspReference`, `originalReference`, `merchantAccountCode`,
/// `merchantReference`, `amount.value`, `amount.currency`, `eventCode` and `success`. A delivery is deduplicated
/// on those, so it runs with one body only. `live`, `reason` and `additionalData` are not vouched for, and
/// neither is the list: whoever has seen two items can send them again together.
pub fn adyen() -> Scheme {
    Scheme::of_protocol("adyen", "", Protocol::Adyen)
        .signature(Algorithm::HmacSha256, "", Encoding::Base64)
        .key_format(KeyFormat::Hex)
        .event_type([Field::json("notificationItems.0.NotificationRequestItem.eventCode")])
        .retention(days(31))
}

/// Adyen's other webhooks, such as those of its platforms, which sign the whole body. The secret is the
/// HMAC key, in hex. They have no id, so nothing is deduplicated.
pub fn adyen_header() -> Scheme {
    base64_hmac("adyen-header", "hmacsignature")
        .key_format(KeyFormat::Hex)
        .event_type([Field::json("type")])
}

/// Chargebee. The secret is `user:password` for HTTP Basic authentication, and **nothing is signed**.
pub fn chargebee() -> Scheme {
    basic("chargebee")
        .ambiguous_id(Field::json("id"))
        .event_type([Field::json("event_type")])
        .required_success(StatusCode::OK)
}

/// Checkout.com. The secret is the signature key of the workflow's webhook.
pub fn checkout() -> Scheme {
    hex_hmac("checkout", "cko-signature", "")
        .ambiguous_id(Field::json("id"))
        .event_type([Field::json("type")])
}

/// Coinbase Commerce. The secret is the shared secret.
pub fn coinbase_commerce() -> Scheme {
    hex_hmac("coinbase-commerce", "x-cc-webhook-signature", "")
        // The outer `id` names the attempt.
        .id(Field::json("event.id"))
        .event_type([Field::json("event.type")])
        .required_success(StatusCode::OK)
}

/// GoCardless. A delivery is a batch with no id, and is deduplicated on its body. An event can come again
/// in another batch, so deduplicate each on its own `id` with [`Dedup`](crate::Dedup).
pub fn gocardless() -> Scheme {
    hex_hmac("gocardless", "webhook-signature", "").unique_bodies()
}

/// Mercado Pago. **Of the body, only `data.id` is signed**, so read the payment from its API. Each signature
/// over an `X-Request-Id` passes with one body only.
///
/// A retry may keep its time, so the window is five days.
pub fn mercadopago() -> Scheme {
    Scheme::of_protocol("mercadopago", "x-signature", Protocol::MercadoPago)
        .signature(Algorithm::HmacSha256, "v1=", Encoding::Hex)
        .timed()
        .tolerance(days(5))
        .ambiguous_id(Field::json("id"))
        .event_type([Field::json("action"), Field::json("type")])
        .required_success(StatusCode::OK)
        .retention(days(11))
}

/// Mollie's signed webhooks. Its classic ones are not signed, and are refused.
pub fn mollie() -> Scheme {
    hex_hmac("mollie", "x-mollie-signature", "sha256=")
        .separator(',')
        .ambiguous_id(Field::json("id"))
        .event_type([Field::json("type")])
        .required_success(StatusCode::OK)
}

/// PayPal. It takes no secret, and requires [`Setting::WebhookId`] and the `fetch` feature.
///
/// **Only the body's CRC-32 is signed**, and whoever has a delivery's headers can fit them to another body. So
/// each transmission passes with one body only. Still, confirm a payment through PayPal's API before you ship.
/// A retry may keep its time, so the window is four days.
///
/// Its certificate must come from PayPal's own host, have PayPal's name, and be in date. If that host serves a
/// chain, it must also lead to one of the system's roots. With [`root_certificates`](Scheme::root_certificates) it
/// must always lead to one of those, so give the issuer's own certificate too.
pub fn paypal() -> Scheme {
    Scheme::of_protocol("paypal", "paypal-transmission-sig", Protocol::PayPal)
        .signature(Algorithm::RsaSha256, "", Encoding::Base64)
        .requires([Setting::WebhookId])
        .timed()
        .tolerance(days(4))
        .id(Field::json("id"))
        .event_type([Field::json("event_type")])
        .retention(days(9))
}

/// Paystack's `X-Paystack-Signature`. The secret is the API's secret key. It has no id and no time, so nothing
/// is deduplicated.
pub fn paystack() -> Scheme {
    Scheme::new("paystack", "x-paystack-signature")
        .signature(Algorithm::HmacSha512, "", Encoding::Hex)
        .event_type([Field::json("event")])
        .required_success(StatusCode::OK)
}

/// Paystack's `Paystack-Signature`, which signs a time. The secret is the whole `whsec_…` text.
pub fn paystack_timestamp() -> Scheme {
    timed_entries(Scheme::new("paystack-timestamp", "paystack-signature"), "t=")
        .signature(Algorithm::HmacSha512, "v1=", Encoding::HexAfterKeyId)
        .event_type([Field::json("event")])
        .required_success(StatusCode::OK)
}

/// Plaid. It requires [`Setting::Environment`] and the `fetch` feature. Its keys are looked up with
/// [`Setting::ClientId`] and the secret, which is that of Plaid's API.
///
/// **Nothing in a delivery names its receiver**, so one that Plaid sent to another customer would pass. Act
/// only on an `item_id` that is yours.
pub fn plaid() -> Scheme {
    const TOKEN: Jwt = Jwt {
        keys: KeysFrom::PlaidLookup,
        issuers: &[],
        times: JwtTimes::IssuedAt,
        body_hash: Some(("request_body_sha256", Encoding::Hex)),
        url: None,
        receiver: &[],
        must_be_true: &[],
        names_events: EventNames::AsDescribed,
    };
    Scheme::of_protocol("plaid", "plaid-verification", Protocol::Jwt(&TOKEN))
        .signature(Algorithm::EcdsaP256Raw, "", Encoding::Base64Url)
        .requires([Setting::Environment])
        .takes(Setting::ClientId)
        .timed()
        .event_type([Field::json("webhook_type")])
        .action(Field::json("webhook_code"))
        .required_success(StatusCode::OK)
}

/// QuickBooks Online. The secret is the verifier token. A delivery is a batch with no id, and holds its own
/// times, so it is deduplicated on its body.
pub fn quickbooks() -> Scheme {
    base64_hmac("quickbooks", "intuit-signature").unique_bodies().required_success(StatusCode::OK)
}

/// Wise. The secret is its published public key, in PEM, which needs the `rsa` feature. That key signs for every
/// customer, so it requires [`Setting::SubscriptionIds`].
///
/// A delivery has no id, and holds its own times, so it is deduplicated on its body.
pub fn wise() -> Scheme {
    Scheme::new("wise", "x-signature-sha256")
        .signature(Algorithm::RsaSha256, "", Encoding::Base64)
        .key_format(KeyFormat::Pem)
        .names_receiver_in(Field::json("subscription_id"), Setting::SubscriptionIds)
        .event_type([Field::json("event_type")])
        .unique_bodies()
        .retention(days(15))
}
