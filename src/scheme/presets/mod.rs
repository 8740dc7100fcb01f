//! The senders that are built in. Each is a value of [`Scheme`], and most are made with
//! its public methods alone.
//!
//! Where the vendor does not confirm that an id names one event, the body counts too. Where it does not say
//! that a retry is signed anew, the window covers the retries. Either choice can repeat an event, and cannot lose one.

mod builds;
mod cloud;
mod commerce;
mod developer;
mod generic;
mod mail;
mod media;
mod messaging;
mod payments;
mod saas;
mod standard;
mod work;

use std::time::Duration;

pub use self::{
    builds::*, cloud::*, commerce::*, developer::*, generic::*, mail::*, media::*, messaging::*,
    payments::*, saas::*, standard::*, work::*,
};
use super::{Algorithm, Encoding, Field, KeyFormat, Part, Scheme, TimeFormat};

/// Every built-in scheme, in the order of their names.
pub fn all() -> impl Iterator<Item = Scheme> {
    let presets = [
        adyen,
        adyen_header,
        airtable,
        app_store,
        asana,
        bitbucket,
        r#box,
        buildkite,
        calendly,
        chargebee,
        checkout,
        circleci,
        coinbase_commerce,
        discord,
        discord_events,
        docusign,
        dropbox,
        elevenlabs,
        generic_body,
        generic_timestamp,
        gitea,
        github,
        gitlab,
        gitlab_signed,
        gocardless,
        grafana,
        grafana_timestamp,
        hubspot,
        intercom,
        jira,
        lemonsqueezy,
        line,
        linear,
        mailgun,
        mandrill,
        mercadopago,
        meta,
        microsoft_graph,
        mollie,
        mux,
        netlify,
        notion,
        okta,
        openai,
        paddle,
        pagerduty,
        paypal,
        paystack,
        paystack_timestamp,
        plaid,
        polar,
        postmark,
        pubsub,
        qstash,
        quickbooks,
        razorpay,
        rfc9421,
        sanity,
        sendgrid,
        sentry,
        shopify,
        slack,
        sns,
        square,
        standard,
        stripe,
        svix,
        teams,
        telegram,
        telnyx,
        trello,
        twilio,
        twitch,
        typeform,
        vercel,
        vonage,
        webflow,
        wise,
        woocommerce,
        workos,
        xero,
        zendesk,
        zoom,
    ];
    presets.into_iter().map(|preset| preset())
}

/// The built-in scheme with this [`name`](Scheme::name), such as `stripe` or `gitlab-signed`.
pub fn named(name: &str) -> Option<Scheme> {
    all().find(|scheme| scheme.name() == name)
}

/// HMAC-SHA256 in hex, which most senders use.
fn hex_hmac(name: &'static str, header: &'static str, prefix: &'static str) -> Scheme {
    Scheme::new(name, header).signature(Algorithm::HmacSha256, prefix, Encoding::Hex)
}

fn base64_hmac(name: &'static str, header: &'static str) -> Scheme {
    Scheme::new(name, header).signature(Algorithm::HmacSha256, "", Encoding::Base64)
}

fn token(name: &'static str, header: &'static str) -> Scheme {
    Scheme::new(name, header).signature(Algorithm::Token, "", Encoding::Text)
}

/// HTTP Basic authentication.
fn basic(name: &'static str) -> Scheme {
    Scheme::new(name, "authorization")
        .signature(Algorithm::Token, "Basic ", Encoding::Text)
        .key_format(KeyFormat::UserAndPassword)
}

/// Has the signature header be a list with the time in seconds, which is signed with a dot and the body.
fn timed_entries(scheme: Scheme, time_prefix: &'static str) -> Scheme {
    scheme
        .separator(',')
        .timestamp(Field::signature_entry(time_prefix), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Text("."), Part::Body])
}

/// Marks for the bodies whose JSON field at `path` has one of these values.
fn json_any_of(
    path: &'static str,
    values: impl IntoIterator<Item = &'static str>,
) -> impl Iterator<Item = Field> {
    values.into_iter().map(move |value| Field::json(path).equal_to(value))
}

const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

const fn hours(count: u64) -> Duration {
    minutes(60 * count)
}

const fn days(count: u64) -> Duration {
    hours(24 * count)
}

/// The most that GitHub and GitLab send.
const GIT_HOST_BODY_LIMIT: usize = 25 << 20;
