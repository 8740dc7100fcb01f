-- As tower_webhook_enqueue_2 in the Postgres schema, with the same arguments.

SELECT group_concat(CASE
    WHEN (SELECT state <> 'done' FROM tower_webhook_inbox AS event WHERE event.key = value ->> 0) THEN 'd'
    ELSE coalesce((
        SELECT iif(token IS NULL, 'd', 'n') FROM tower_webhook_events AS claim
        WHERE claim.key = value ->> 0 AND expires_at > $4), 'y')
    END, '' ORDER BY call.key)
FROM json_each($1) AS call;

-- A finished event whose id has been forgotten gives way to its redelivery.
DELETE FROM tower_webhook_inbox AS old
WHERE key IN (SELECT value ->> 0 FROM json_each($1)) AND +state = 'done'
    AND NOT EXISTS (SELECT 1 FROM tower_webhook_events WHERE key = old.key AND expires_at > $4);

INSERT INTO tower_webhook_inbox (key, endpoint, event_type, received_at, retention, due_at)
SELECT value ->> 0, $3, substr($2, value ->> 2, value ->> 3), $4, value ->> 1, $4 FROM json_each($1)
WHERE NOT EXISTS (SELECT 1 FROM tower_webhook_events AS claim WHERE claim.key = value ->> 0 AND expires_at > $4)
ON CONFLICT DO NOTHING;

INSERT INTO tower_webhook_requests
SELECT seq, substr($2, (value ->> 2) + (value ->> 3), value ->> 4), substr($2, (value ->> 2) + (value ->> 3) + (value ->> 4), value ->> 5)
FROM json_each($1) CROSS JOIN tower_webhook_inbox AS event ON event.key = value ->> 0
WHERE true ON CONFLICT DO NOTHING
