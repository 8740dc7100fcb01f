//! Tells the credentials for a sender's API, which people paste by mistake, from signing secrets.

const PREFIXES: &[&str] = &[
    // Stripe, and those that copy its form.
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "rk_test_",
    "pk_live_",
    "pk_test_",
    // OpenAI.
    "sk-",
    // GitHub and GitLab.
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    // Slack.
    "xoxb-",
    "xoxp-",
    "xapp-",
    // Shopify, Paddle, Razorpay and Polar.
    "shpat_",
    "pdl_live_apikey_",
    "pdl_sdbx_apikey_",
    "rzp_live_",
    "rzp_test_",
    "polar_oat_",
    // Linear, HubSpot, SendGrid and Resend.
    "lin_api_",
    "pat-na1-",
    "pat-eu1-",
    "SG.",
    "re_",
];

pub(super) fn resembles(secret: &str) -> bool {
    PREFIXES.iter().any(|prefix| secret.starts_with(prefix))
}
