-- The outbox's deliveries whose attempts have just begun. The head is what a worker must know of the endpoint as it is now.
SELECT job.seq, job.key, NULL AS path, job.lane, attempts, replayed_after, retention, value ->> 'was_due_at' AS was_due_at, NULL AS answer,
    (SELECT count(*) FROM tower_webhook_attempts WHERE seq = job.seq AND number = job.attempts - 1 AND outcome IS NULL) AS interrupted,
    (SELECT CAST(json_object('content_type', content_type, 'event_type', message.event_type, 'version', version, 'sealed', sealed,
        'failing_since', failing_since, 'disabled_for', disabled_for) AS BLOB)
        FROM tower_webhook_endpoints AS target WHERE target.id = job.tenant) AS head,
    iif(length(body) <= @max_body, body, NULL) AS body, length(body) AS body_bytes
FROM json_each(@calls)
CROSS JOIN tower_webhook_inbox AS job ON job.seq = value ->> 'id'
LEFT JOIN tower_webhook_messages AS message ON message.key = job.sender_id;
