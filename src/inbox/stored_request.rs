//! The stored head of a delivery: a line for each header, and for each thing that the layer found.
//!
//! A line is a name, a space, and a value whose `%` and control bytes are percent-encoded. The name
//! of a finding starts with a colon, as no header's can. A reader ignores findings that it does not
//! know, so releases can add them.

use std::{borrow::Cow, net::SocketAddr, sync::Arc, time::Duration};

use axum::extract::ConnectInfo;
use bytes::Bytes;
use http::{Request, Version, header::HOST, request::Parts};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::Redaction;
use crate::{
    crypto::Origin,
    scheme::CompiledScheme,
    util::{
        route::{Route, original_uri},
        text::first_characters,
    },
    verify::Verified,
};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

const ID: &str = ":id";
const TENANT: &str = ":tenant";
const ORDERING_KEY: &str = ":ordering-key";
const ROUTE: &str = ":route";
/// The prefix of the nested service, where axum matched no route inside it.
const NEST: &str = ":nest";
const SCHEME: &str = ":scheme";
const METHOD: &str = ":method";
/// The path and the query.
const TARGET: &str = ":target";
/// The scheme and authority of a request whose URI had them, as every HTTP/2 request's does.
const URI_ORIGIN: &str = ":origin";
/// Present if the request had no `host` header, and the stored one is a copy of the URI's authority.
const HOST_FROM_URI: &str = ":host-from-uri";
/// Absent for HTTP/1.1.
const VERSION: &str = ":version";
const PEER: &str = ":peer";
/// One line for each header or query parameter that was not stored.
const DROPPED: &str = ":dropped";
const SECRET_INDEX: &str = ":secret-index";
const SECRET_LABEL: &str = ":secret-label";
const SIGNED_AT: &str = ":signed-at-ns";
const OWN_HEADERS: [&str; 3] = [":id-header", ":type-header", ":action-header"];

const VERSIONS: [(Version, &str); 3] =
    [(Version::HTTP_10, "1.0"), (Version::HTTP_2, "2"), (Version::HTTP_3, "3")];

/// Characters of the sender's id or the ordering key, and of a dropped name, that are stored.
const MAX_ID: usize = 1024;
const MAX_DROPPED_NAME: usize = 128;

pub(super) fn write(
    parts: &Parts,
    verified: &Verified,
    ordering_key: Option<&str>,
    redaction: &Redaction,
) -> Vec<u8> {
    let mut head = String::with_capacity(1024);
    let mut line = |name: &str, value: &[u8]| {
        head.extend([name, " "].into_iter().chain(percent_encode(value, ESCAPED)).chain(["\n"]));
    };
    let (uri, mut dropped) = (original_uri(parts), Vec::new());
    let target = match uri.query() {
        Some(query) => Cow::Owned(without_credentials(uri.path(), query, redaction, &mut dropped)),
        None => uri.path().into(),
    };
    // An authority may start with a user name and a password.
    let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let origin = uri.scheme_str().zip(host).map(|(scheme, host)| format!("{scheme}://{host}"));
    let version = VERSIONS.iter().find(|(version, _)| *version == parts.version);
    let peer = parts.extensions.get().map(|ConnectInfo::<SocketAddr>(peer)| peer.to_string());
    let signed_at = verified.signed_at.map(|time| time.as_nanos().to_string());
    let route = Route::of(parts);
    let findings = [
        (ID, verified.id().map(|id| first_characters(id, MAX_ID))),
        (TENANT, verified.tenant()),
        (ORDERING_KEY, ordering_key.map(|key| first_characters(key, MAX_ID))),
        (ROUTE, Some(route.matched)),
        (NEST, Some(route.template).filter(|_| route.matched.is_empty())),
        (SCHEME, Some(verified.compiled().scheme.name())),
        (METHOD, Some(parts.method.as_str())),
        (TARGET, Some(&*target)),
        (URI_ORIGIN, origin.as_deref()),
        (VERSION, version.map(|(_, name)| *name)),
        (PEER, peer.as_deref()),
        (SECRET_INDEX, Some(&*verified.secret_index().to_string())),
        (SECRET_LABEL, verified.secret_label()),
        (SIGNED_AT, signed_at.as_deref()),
    ];
    let own_headers = OWN_HEADERS.into_iter().zip(verified.own_headers().map(Some));
    for (name, value) in findings.into_iter().chain(own_headers) {
        value.filter(|value| !value.is_empty()).inspect(|value| line(name, value.as_bytes()));
    }
    if let Some(host) = host.filter(|_| !parts.headers.contains_key(HOST)) {
        line(HOST_FROM_URI, b"yes");
        line(HOST.as_str(), host.as_bytes());
    }
    for (name, value) in &parts.headers {
        match redaction.drops_header(verified.compiled(), name, value) {
            true => dropped.push(name.as_str().into()),
            false => line(name.as_str(), value.as_bytes()),
        }
    }
    dropped.sort_unstable();
    dropped.dedup();
    dropped
        .iter()
        .for_each(|name| line(DROPPED, first_characters(name, MAX_DROPPED_NAME).as_bytes()));
    head.into()
}

/// The path and the query, without parameters such as `token`, whose names are added to `dropped`.
fn without_credentials<'a>(
    path: &str,
    query: &'a str,
    redaction: &Redaction,
    dropped: &mut Vec<Cow<'a, str>>,
) -> String {
    let kept = Vec::from_iter(query.split('&').filter(|parameter| {
        let name = form_urlencoded::parse(parameter.as_bytes()).next().map(|(name, _)| name);
        let Some(name) = name.filter(|name| redaction.drops_parameter(name)) else { return true };
        // With no `=`, the whole parameter may be the credential, so it is not recorded as a name.
        dropped.push(if parameter.contains('=') {
            name
        } else {
            "(a parameter with no value)".into()
        });
        false
    }));
    if kept.is_empty() { path.into() } else { format!("{path}?{}", kept.join("&")) }
}

/// The lines of a stored head.
pub(super) struct StoredHead<'a>(Vec<(&'a [u8], Cow<'a, [u8]>)>);

impl<'a> StoredHead<'a> {
    pub(super) fn read(head: &'a [u8]) -> Self {
        let lines = head.split(|byte| *byte == b'\n').filter_map(|line| {
            let (name, value) = line.split_at(memchr::memchr(b' ', line)?);
            Some((name, percent_decode(&value[1..]).into()))
        });
        Self(lines.collect())
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.get(ID)
    }

    pub(super) fn tenant(&self) -> Option<&str> {
        self.get(TENANT)
    }

    pub(super) fn ordering_key(&self) -> Option<&str> {
        self.get(ORDERING_KEY)
    }

    pub(super) fn route(&self) -> Option<&str> {
        self.get(ROUTE)
    }

    pub(super) fn nest(&self) -> Option<&str> {
        self.get(NEST)
    }

    pub(super) fn scheme(&self) -> Option<&str> {
        self.get(SCHEME)
    }

    pub(super) fn dropped(&self) -> impl Iterator<Item = &str> {
        self.all(DROPPED)
    }

    /// The request as the layer saw it. This fails only for a row that has been altered.
    pub(super) fn request(&self, body: Bytes) -> http::Result<Request<Bytes>> {
        let version = VERSIONS.iter().find(|(_, name)| self.get(VERSION) == Some(name));
        let mut start = Request::builder()
            .method(self.get(METHOD).unwrap_or_default())
            .version(version.map_or(Version::HTTP_11, |(version, _)| *version))
            .uri(
                [self.get(URI_ORIGIN).unwrap_or_default(), self.get(TARGET).unwrap_or("/")]
                    .concat(),
            );
        if let Some(peer) = self.get(PEER).and_then(|peer| peer.parse::<SocketAddr>().ok()) {
            start = start.extension(ConnectInfo(peer));
        }
        let had_no_host = self.get(HOST_FROM_URI).is_some();
        let headers = self
            .0
            .iter()
            .filter(|(name, _)| !(name.starts_with(b":") || (had_no_host && *name == b"host")));
        headers.fold(start, |request, (name, value)| request.header(*name, &**value)).body(body)
    }

    /// What verifying gave when the delivery arrived. It is not verified again, because its time has
    /// aged and its secret may have been rotated.
    pub(super) fn verified(&self, compiled: &Arc<CompiledScheme>, body: Bytes) -> Verified {
        let origin = Origin {
            compiled: compiled.clone(),
            tenant: self.tenant().map(Arc::from),
            index: self.get(SECRET_INDEX).and_then(|index| index.parse().ok()).unwrap_or_default(),
            label: self.get(SECRET_LABEL).map(String::from),
        };
        let signed_at = self.get(SIGNED_AT).and_then(|time| time.parse().ok());
        let own_headers = OWN_HEADERS.map(|name| self.get(name).unwrap_or_default());
        Verified::restore(Arc::new(origin), own_headers, signed_at.map(Duration::from_nanos), body)
    }

    fn get(&self, finding: &'static str) -> Option<&str> {
        self.all(finding).next()
    }

    fn all(&self, finding: &'static str) -> impl Iterator<Item = &str> {
        let lines = self.0.iter().filter(move |(name, _)| *name == finding.as_bytes());
        lines.filter_map(|(_, value)| str::from_utf8(value).ok())
    }
}
