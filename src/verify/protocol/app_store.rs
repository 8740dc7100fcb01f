//! App Store Server Notifications: the body holds a token, which brings its own chain of certificates.

use std::{borrow::Cow, ops::RangeInclusive, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;

use super::jws::Jws;
use crate::{
    crypto::{
        decode,
        x509::{Anchors, Certificate, Der},
    },
    error::ConfigError,
    payload::object::{Malformed, Object},
    refusal::{Refusal, RefusalKind},
    scheme::{Algorithm, Encoding, PRODUCTION, Protocol, Scheme, Setting, TimeFormat},
    verify::{
        Engine, Keys,
        envelope::{Envelope, KeyRef},
        time,
    },
};

/// Apple Root CA - G3, from <https://www.apple.com/certificateauthority/>. Its SHA-256 begins 63343abf and
/// ends 653e9179.
const APPLE_ROOT: &str = include_str!("apple-root-ca-g3.pem");
/// The extensions with which Apple marks the certificates that sign for the App Store, and their issuer.
const LEAF_MARK: &str = "1.2.840.113635.100.6.11.1";
const INTERMEDIATE_MARK: &str = "1.2.840.113635.100.6.2.1";
/// The claims, one of which names the app.
pub(crate) const APP_PLACES: [&str; 4] = ["data", "summary", "appData", "externalPurchaseToken"];
const MAX_CERTIFICATE: usize = 16 << 10;
const ALGORITHM: Algorithm = Algorithm::EcdsaP256Raw;

/// Checks chains, and remembers the last good one, since Apple keeps to one for months.
pub(crate) struct Chains {
    anchors: Anchors,
    last: ArcSwapOption<Checked>,
}

struct Checked {
    chain: Vec<Der>,
    /// When all of its certificates are valid.
    validity: RangeInclusive<Duration>,
    keys: Arc<Keys>,
}

pub(super) fn open<'a>(engine: &Engine, body: &'a [u8]) -> Result<Envelope<'a>, Refusal> {
    let token = Object::parse(body)?.required("signedPayload")?;
    let jws = Jws::parse(&token)?;
    let (header, claims) = (jws.header(ALGORITHM)?, Object::parse(&jws.claims)?);
    check_app(engine, &claims)?;
    // Retries keep their time and go on for days, so there is no window.
    let signed_at =
        time::parse(claims.required("signedDate")?.as_bytes(), TimeFormat::Milliseconds);
    let signed_at = signed_at.ok_or(RefusalKind::MalformedTimestamp)?;
    // The third certificate is the root, of which only our own copy counts.
    let [leaf, intermediate, _] = header.list("x5c")?[..] else { return Err(Malformed.into()) };
    let der = |json: &str| {
        let text = serde_json::from_str::<String>(json)
            .ok()
            .filter(|text| text.len() <= MAX_CERTIFICATE)?;
        decode(text.as_bytes(), Encoding::Base64).map(Der::from)
    };
    let chain =
        [leaf, intermediate].into_iter().map(der).collect::<Option<_>>().ok_or(Malformed)?;
    let keys = engine.app_store.as_ref().and_then(|chains| chains.keys(engine, chain, signed_at));
    let label = |name| claims.text(name).map(|text| text.map(|text| Cow::Owned(text.into_owned())));
    Ok(Envelope {
        key: KeyRef::Certified(keys.ok_or(RefusalKind::UntrustedKey)?),
        signed_at: Some(signed_at),
        labels: [label("notificationUUID")?, label("notificationType")?, label("subtype")?],
        ..Envelope::new(ALGORITHM, jws.signed.as_bytes().to_vec(), jws.signature.clone())
    })
}

/// The JSON inside a body's token.
pub(crate) fn claims(body: &[u8]) -> Option<Vec<u8>> {
    Some(Jws::parse(&Object::parse(body).ok()?.required("signedPayload").ok()?).ok()?.claims)
}

/// Apple signs for every app, and for purchases in the sandbox that cost nothing.
fn check_app(engine: &Engine, claims: &Object<'_>) -> Result<(), Refusal> {
    let place = APP_PLACES.into_iter().find(|place| matches!(claims.raw(place), Ok(Some(_))));
    let app = claims.object(place.ok_or(Malformed)?)?;
    let environment = match app.text("externalPurchaseId")? {
        Some(id) if id.starts_with("SANDBOX") => "sandbox".into(),
        Some(_) => PRODUCTION.into(),
        None => app.required("environment")?.to_ascii_lowercase(),
    };
    engine.require_own(Setting::BundleId, app.text("bundleId")?.as_deref())?;
    engine.require_own(Setting::Environment, Some(&environment))?;
    match &*environment {
        PRODUCTION => engine.require_own(Setting::AppAppleId, app.text("appAppleId")?.as_deref()),
        _ => Ok(()),
    }
}

impl Chains {
    /// `None` for any other scheme.
    pub(in crate::verify) fn of(scheme: &Scheme) -> Result<Option<Arc<Self>>, ConfigError> {
        let anchors = match (&scheme.protocol, &scheme.receiver.roots[..]) {
            (Protocol::AppStore, []) => Anchors::parse(&[APPLE_ROOT])?,
            (Protocol::AppStore, roots) => Anchors::parse(roots)?,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Self { anchors, last: ArcSwapOption::empty() })))
    }

    /// The leaf's key, if the chain was good at `time`.
    fn keys(&self, engine: &Engine, chain: Vec<Der>, time: Duration) -> Option<Arc<Keys>> {
        if let Some(last) = self
            .last
            .load()
            .as_ref()
            .filter(|last| last.chain == chain && last.validity.contains(&time))
        {
            return Some(last.keys.clone());
        }
        let [leaf, issuer] = [Certificate::parse(&chain[0])?, Certificate::parse(&chain[1])?];
        let is_marked =
            |path: &[Certificate]| matches!(path, [only] if only.has_extension(INTERMEDIATE_MARK));
        if !leaf.has_extension(LEAF_MARK) || !self.anchors.vouch_for(&chain, time, is_marked) {
            return None;
        }
        let keys =
            Arc::new(Keys::empty().with_found(&engine.compiled, None, leaf.key(ALGORITHM)?, None));
        let (ours, theirs) = (leaf.validity(), issuer.validity());
        let validity = *ours.start().max(theirs.start())..=*ours.end().min(theirs.end());
        self.last.store(Some(Arc::new(Checked { chain, validity, keys: keys.clone() })));
        Some(keys)
    }
}
