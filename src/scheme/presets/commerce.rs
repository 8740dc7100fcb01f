//! Shops, billing and accounting.

use http::StatusCode;

use super::{base64_hmac, days, hex_hmac, json_any_of};
use crate::scheme::{
    Algorithm, Encoding, Field, Handshake, Part, Protocol, Reply, Scheme, Setting, TimeFormat,
    UrlForm,
};

/// Stripe. The secret is the endpoint's whole `whsec_…` text.
///
/// The reply matters for Issuing's authorization requests and for agentic checkout's hooks.
pub fn stripe() -> Scheme {
    let decisions = [
        "issuing_authorization.request",
        "v1.delegated_checkout.customize_checkout",
        "v1.delegated_checkout.finalize_checkout",
        "delegated_commerce.product_price_availability",
    ];
    hex_hmac("stripe", "stripe-signature", "v1=")
        .separator(',')
        .timestamp(Field::signature_entry("t="), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Text("."), Part::Body])
        .id(Field::json("id"))
        .event_type([Field::json("type")])
        .reply_matters_with(json_any_of("type", decisions))
}

/// Paddle Billing. The secret is the whole `pdl_ntfset_…` text.
pub fn paddle() -> Scheme {
    hex_hmac("paddle", "paddle-signature", "h1=")
        .separator(';')
        .timestamp(Field::signature_entry("ts="), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Text(":"), Part::Body])
        .id(Field::json("event_id"))
        .event_type([Field::json("event_type")])
        .required_success(StatusCode::OK)
}

/// Square. It signs the URL, so it needs a [`public_origin`](Scheme::public_origin).
pub fn square() -> Scheme {
    base64_hmac("square", "x-square-hmacsha256-signature")
        .signs([Part::Url(UrlForm::Exact), Part::JsonBody])
        .id(Field::json("event_id"))
        .event_type([Field::json("type")])
}

/// Shopify, under `X-Shopify-*` or `Shopify-*` headers. The secret is the app's client secret.
///
/// The reply matters for Flow actions and carrier rates, which are signed in the same way.
pub fn shopify() -> Scheme {
    base64_hmac("shopify", "x-shopify-hmac-sha256")
        // `X-Shopify-Event-Id` would not do: deliveries to different subscriptions share it.
        .id(Field::header("x-shopify-webhook-id"))
        .event_type([Field::header("x-shopify-topic")])
        .action(Field::header("x-shopify-action"))
        .also_prefixed("x-shopify-", "shopify-")
        .reply_matters_with([Field::json("action_run_id"), Field::json("rate.currency")])
        .body_limit(5 << 20)
}

/// Razorpay. Its retries keep their old secret, so keep a rotated one for a day.
pub fn razorpay() -> Scheme {
    hex_hmac("razorpay", "x-razorpay-signature", "")
        .id(Field::header("x-razorpay-event-id"))
        .event_type([Field::json("event")])
}

/// Lemon Squeezy. It gives no event id, so nothing is deduplicated.
pub fn lemonsqueezy() -> Scheme {
    hex_hmac("lemonsqueezy", "x-signature", "")
        .event_type([Field::json("meta.event_name")])
        .required_success(StatusCode::OK)
}

/// Xero. A delivery is a batch with no id. It holds sequence numbers and a random value, so it is
/// deduplicated on its body.
pub fn xero() -> Scheme {
    base64_hmac("xero", "x-xero-signature")
        .handshake(Handshake::signed(Field::empty_json_list("events"), Reply::Empty))
        .required_success(StatusCode::OK)
        .fails_with_5xx()
        .unique_bodies()
        .empty_refusals()
}

/// WooCommerce. Different events can share its delivery id, so nothing is deduplicated. It never retries.
///
/// It decodes HTML entities in a secret before it signs, so choose one without `&`.
pub fn woocommerce() -> Scheme {
    base64_hmac("woocommerce", "x-wc-webhook-signature")
        .event_type([Field::header("x-wc-webhook-topic")])
        .handshake(Handshake::unsigned(Field::form("webhook_id"), Reply::Empty))
        .fails_with_5xx()
        .never_retries()
}

/// App Store Server Notifications, version 2. It takes no secret, and needs the `x509` feature. It requires
/// [`Setting::BundleId`], [`Setting::Environment`] and, in production, [`Setting::AppAppleId`].
///
/// The event is the JSON inside `signedPayload`, which [`Event`](crate::Event) and
/// [`payload`](crate::Verified::payload) give. Nothing else in the body is signed. Certificates are judged at
/// the time of signing, and are not checked for revocation.
pub fn app_store() -> Scheme {
    Scheme::of_protocol("app-store", "", Protocol::AppStore)
        .signature(Algorithm::EcdsaP256Raw, "", Encoding::Base64Url)
        .requires([Setting::BundleId, Setting::Environment])
        .takes(Setting::AppAppleId)
        .id(Field::found())
        .event_type([Field::found()])
        .action(Field::found())
        .required_success(StatusCode::OK)
        // Its retries last 157 hours.
        .retention(days(8))
}
