//! Source control, builds and monitoring.

use http::StatusCode;

use super::{GIT_HOST_BODY_LIMIT, hex_hmac, timed_entries};
use crate::scheme::{Field, Part, Scheme, Setting, TimeFormat};

/// Bitbucket Cloud.
pub fn bitbucket() -> Scheme {
    hex_hmac("bitbucket", "x-hub-signature", "sha256=")
        .ambiguous_id(Field::header("x-request-uuid"))
        .event_type([Field::header("x-event-key")])
        .fails_with_5xx()
}

/// Buildkite, with the webhook set to send a signature in place of its token. It never retries.
pub fn buildkite() -> Scheme {
    timed_entries(hex_hmac("buildkite", "x-buildkite-signature", "signature="), "timestamp=")
        .event_type([Field::json("event")])
        .never_retries()
}

/// CircleCI.
pub fn circleci() -> Scheme {
    hex_hmac("circleci", "circleci-signature", "v1=")
        .separator(',')
        .id(Field::json("id"))
        .event_type([Field::json("type")])
}

/// Gitea, and Forgejo under its own headers. It never retries.
pub fn gitea() -> Scheme {
    hex_hmac("gitea", "x-gitea-signature", "")
        .signs([Part::Payload])
        .id(Field::header("x-gitea-delivery"))
        .event_type([Field::header("x-gitea-event")])
        .action(Field::json("action"))
        .also_prefixed("x-gitea-", "x-forgejo-")
        .never_retries()
        .body_limit(GIT_HOST_BODY_LIMIT)
}

/// Grafana's alerts, signed with no time. Alerts repeat on purpose, so nothing is deduplicated.
pub fn grafana() -> Scheme {
    grafana_alerts("grafana")
}

/// Grafana's alerts, signed with a time. Name its header with [`Setting::TimestampHeader`], unless that is
/// `X-Grafana-Alerting-Timestamp`.
pub fn grafana_timestamp() -> Scheme {
    grafana_alerts("grafana-timestamp")
        .timestamp(Field::header("x-grafana-alerting-timestamp"), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Text(":"), Part::Body])
        .takes(Setting::TimestampHeader)
}

fn grafana_alerts(name: &'static str) -> Scheme {
    hex_hmac(name, "x-grafana-alerting-signature", "")
        .also_prefixed("x-grafana-alerting-signature", "x-grafana-alert-signature")
        .event_type([Field::json("status")])
        .fails_with_5xx()
}

/// Jira Cloud, for webhooks that an administrator registers with a secret.
pub fn jira() -> Scheme {
    hex_hmac("jira", "x-hub-signature", "sha256=")
        .ambiguous_id(Field::header("x-atlassian-webhook-identifier"))
        .event_type([Field::json("webhookEvent")])
        .required_success(StatusCode::OK)
        .fails_with_5xx()
        .body_limit(GIT_HOST_BODY_LIMIT)
}
