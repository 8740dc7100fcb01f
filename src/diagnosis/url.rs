//! The URLs that a sender may have signed in place of the one that was checked.

use http::{Uri, request::Parts};

use crate::{
    refusal::UrlDifference,
    scheme::{Plan, UrlForm, url::original_uri},
};

#[derive(Clone)]
pub(super) struct Url {
    protocol: String,
    host: String,
    path: String,
    query: Option<String>,
}

impl Url {
    pub(super) fn origin(&self) -> String {
        format!("{}://{}", self.protocol, self.host)
    }

    pub(super) fn target(&self) -> String {
        let path = if self.path.is_empty() { "/" } else { &self.path };
        self.query.as_ref().map_or_else(|| path.into(), |query| format!("{path}?{query}"))
    }

    /// `None` if the scheme signs no URL.
    fn checked(plan: &Plan, parts: &Parts) -> Option<Self> {
        let base = plan.url_form.and(plan.public_base.as_ref())?;
        let url: Uri = base.spellings(UrlForm::Exact, original_uri(parts)).next()?.parse().ok()?;
        Some(Self {
            protocol: url.scheme_str()?.into(),
            host: url.authority()?.to_string(),
            path: url.path().into(),
            query: url.query().map(Into::into),
        })
    }
}

pub(super) fn candidates(plan: &Plan, parts: &Parts) -> Vec<(UrlDifference, Url)> {
    use UrlDifference::*;
    let Some(url) = Url::checked(plan, parts) else { return Vec::new() };
    let Url { protocol, host, path, .. } = &url;
    let (other_protocol, default_port) =
        if protocol == "https" { ("http", 443) } else { ("https", 80) };
    let other_port = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        Some((name, _)) => name.into(),
        None => format!("{host}:{default_port}"),
    };
    let other_www = host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), Into::into);
    let other_slash = path.strip_suffix('/').map_or_else(|| format!("{path}/"), Into::into);
    let after_first_segment = path.match_indices('/').nth(1).map_or("", |(at, _)| &path[at..]);
    let mut candidates = vec![
        (Protocol, Url { protocol: other_protocol.into(), ..url.clone() }),
        (Port, Url { host: other_port, ..url.clone() }),
        (Www, Url { host: other_www, ..url.clone() }),
        (FinalSlash, Url { path: other_slash, ..url.clone() }),
        (Query, Url { query: None, ..url.clone() }),
        (PathPrefix, Url { path: after_first_segment.into(), ..url.clone() }),
    ];

    // Each proxy adds to the list, so the first value is the one that the sender saw.
    let header = |name| Some(parts.headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let prefix = header("x-forwarded-prefix").unwrap_or_default().trim_end_matches('/');
    let path = format!("{prefix}{}", original_uri(parts).path());
    for host in [header("x-forwarded-host"), header("host"), Some(host)].into_iter().flatten() {
        for protocol in ["https", "http"] {
            let (protocol, host, path) = (protocol.into(), host.into(), path.clone());
            candidates.push((Forwarded, Url { protocol, host, path, ..url.clone() }));
        }
    }
    candidates
}
