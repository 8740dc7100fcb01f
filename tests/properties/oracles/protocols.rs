//! The presets that are not templates.

/// These sign inside the body, with a token or with a certificate, so each has a parser of its own.
pub(crate) const OTHER_PROTOCOLS: [&str; 13] = [
    "adyen",
    "app-store",
    "mailgun",
    "mercadopago",
    "microsoft-graph",
    "netlify",
    "paypal",
    "plaid",
    "pubsub",
    "qstash",
    "rfc9421",
    "sns",
    "vonage",
];
