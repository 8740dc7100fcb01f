-- Stores each message whose key is new, with a delivery for each endpoint that takes it. It gives a row for
-- each such message, and one for each delivery. An ordered delivery has no place yet. $1 is the time, $2 the
-- retention and $3 a JSON list of the messages, whose bodies follow.
INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, sender_id, received_at, retention, lane, state, due_at)
SELECT '@outbox:' || taker.id || ':' || message, '@outbox', CAST(event_type AS BLOB), x'', message, $1, $2,
    (lane | lane_salt) & ~(lane & lane_salt), iif(lane IS NULL, 'pending', 'blocked'), iif(lane IS NULL, $1, 0)
FROM (
    SELECT value ->> 'key' AS message, value ->> 'tenant' AS owner, value ->> 'event_type' AS event_type,
        value -> 'patterns' AS patterns, value ->> 'lane' AS lane
    FROM json_each($3) WHERE NOT EXISTS (SELECT 1 FROM tower_webhook_messages AS old WHERE old.key = value ->> 'key') LIMIT -1
) CROSS JOIN json_each(patterns) AS matching
CROSS JOIN tower_webhook_subscriptions AS subscription ON subscription.tenant = owner AND pattern = matching.value
CROSS JOIN tower_webhook_endpoints AS taker ON taker.id = subscription.endpoint
WHERE disabled_at IS NULL
RETURNING sender_id AS message, key AS delivery;

INSERT INTO tower_webhook_messages (key, tenant, event_type, content_type, lane, published_at, expires_at, sweep_at, body)
SELECT value ->> 'key', value ->> 'tenant', value ->> 'event_type', value ->> 'content_type', value ->> 'lane', $1, $1 + $2, $1 + $2,
    CASE call.key {bodies} END
FROM json_each($3) AS call WHERE true
ON CONFLICT DO NOTHING RETURNING key AS message, NULL AS delivery;
