//! What the log says of an event that runs inline because the inbox is down.

use axum::routing::post;
use tower_webhook::{Outcome, OutcomeKind, scheme::Field, sqlx};

use super::*;

#[tokio::test]
async fn an_ordered_event_from_a_sender_that_never_retries_runs_inline_and_out_of_order() {
    subscribe();
    let (_folder, store) = sqlite().await;
    let github = WebhookLayer::builder(scheme::github()).secret(SECRET);
    let layer =
        github.inbox("outage", store.clone()).order_by(Field::json("repo")).build().unwrap();
    let app = Router::new().route("/hook", post(async || ()).route_layer(layer.clone()));
    let push = async |body: &'static str| {
        let push = Delivery::new(scheme::github()).secret(SECRET).to("/hook").body(body);
        send(app.clone(), push).await.extensions().get::<Outcome>().unwrap().kind()
    };
    assert_eq!(push(r#"{"repo":"a","n":1}"#).await, OutcomeKind::Queued);

    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON tower_webhook_inbox BEGIN SELECT RAISE(FAIL, 'down'); END";
    sqlx::raw_sql(refuse).execute(store.pool()).await.unwrap();
    let lines = |text| logged(&["ERROR", "key=outage:", text]).len();
    assert_eq!(push(r#"{"repo":"a","n":2}"#).await, OutcomeKind::Handled);
    assert_eq!([lines("inline and out of order, since"), lines("inline, since")], [1, 0]);
    assert_eq!(push(r#"{"n":3}"#).await, OutcomeKind::Handled);
    assert_eq!([lines("inline and out of order, since"), lines("inline, since")], [1, 1]);
    assert_eq!(layer.workers(app).unwrap().run_until_idle().await.unwrap().succeeded, 1);
}
