use serde_json::{Value, json};

use super::{Sender, jwt};
use crate::{
    scheme::{Field, PRODUCTION, Place, Scheme, Setting},
    testing::{
        DeliveryError,
        event::{Body, Event},
        json::{fill, put, slot},
        setup::ROOT,
    },
    verify::protocol::app_store::{APP_PLACES, claims},
};

const CHAIN: [&str; 3] =
    [include_str!("../fixtures/p256.pem"), include_str!("../fixtures/p256-issuer.pem"), ROOT];

/// Until it is signed, the event's body is the token's claims.
pub(super) fn prepare(scheme: &mut Scheme, event: &mut Event) -> Result<(), DeliveryError> {
    // A captured notification is signed anew.
    if let Body::Exact(body) = &mut event.body
        && let Some(claims) = claims(body)
    {
        *body = claims.into();
    }
    let (claims, setting) = (event.body.as_json()?, |name| scheme.receiver.first(name));
    let place = APP_PLACES.into_iter().find(|place| claims.get(place).is_some());
    if let Some(app) = slot(claims, place.unwrap_or("data")) {
        let is_live = setting(Setting::Environment) == Some(PRODUCTION);
        fill(app, "environment", if is_live { "Production" } else { "Sandbox" });
        fill(app, "bundleId", setting(Setting::BundleId));
        if let Some(id) = setting(Setting::AppAppleId) {
            fill(app, "appAppleId", id.parse::<u64>().map_or_else(|_| json!(id), Value::from));
        }
    }
    fill(claims, "version", "2.0");
    let labels = [
        (scheme.id.as_mut(), "notificationUUID"),
        (scheme.event_type.first_mut(), "notificationType"),
    ];
    for (field, claim) in labels {
        if let Some(field) = field.filter(|field| field.place == Place::Found) {
            *field = Field::json(claim);
        }
    }
    Ok(())
}

pub(super) fn sign(sender: &Sender, body: &mut Value) -> Result<(), DeliveryError> {
    put(body, "signedDate", u64::try_from(sender.now.as_millis()).map_err(DeliveryError::new)?)?;
    let chain =
        CHAIN.map(|pem| String::from_iter(pem.lines().filter(|line| !line.starts_with('-'))));
    *body = json!({ "signedPayload": jwt::token(sender, json!({ "x5c": chain }), body) });
    Ok(())
}
