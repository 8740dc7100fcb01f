-- As tower_webhook_exchange_2 in the Postgres schema, with the same arguments.

INSERT INTO tower_webhook_events
SELECT value ->> 0, NULL, $7 + (value ->> 5) FROM json_each($1) WHERE value ->> 4 = 'done' AND value ->> 6 IS NOT 'unhandled'
ON CONFLICT (key) DO UPDATE SET token = NULL, expires_at = excluded.expires_at;

DELETE FROM tower_webhook_events WHERE key IN (
    SELECT claim.key FROM json_each($1) CROSS JOIN tower_webhook_events AS claim ON claim.key = value ->> 0
    WHERE coalesce(value ->> 6, '') NOT IN ('succeeded', 'timed_out') AND token = value ->> 3);

DELETE FROM tower_webhook_attempts WHERE (seq, number) IN (
    SELECT seq, value ->> 2 FROM json_each($1) CROSS JOIN tower_webhook_inbox ON seq = value ->> 1
    WHERE value ->> 6 IS NULL AND token = value ->> 3);

UPDATE tower_webhook_attempts SET took = value ->> 7, outcome = value ->> 6, error = unhex(value ->> 8)
FROM json_each($1) WHERE seq = value ->> 1 AND number = value ->> 2 AND value ->> 6 IS NOT NULL;

UPDATE tower_webhook_inbox SET state = value ->> 4, due_at = $7 + (value ->> 5),
    token = iif(value ->> 4 = 'dead', token, NULL),
    attempts = iif(value ->> 6 IS NULL, (value ->> 2) - 1, attempts)
FROM json_each($1) WHERE seq = value ->> 1 AND (token = value ->> 3 OR value ->> 6 = 'succeeded');

SELECT 'x', event.key, seq FROM json_each($1) CROSS JOIN tower_webhook_inbox AS event ON seq = value ->> 1
WHERE value ->> 4 = 'dead' AND token = value ->> 3;

UPDATE tower_webhook_inbox SET state = 'running', token = $3, due_at = $7 + $4, attempts = attempts + 1 WHERE seq IN (
    SELECT seq FROM tower_webhook_inbox INDEXED BY tower_webhook_inbox_due
    WHERE endpoint = $2 AND state IN ('pending', 'running') AND due_at <= $7 ORDER BY due_at LIMIT $5);

INSERT INTO tower_webhook_attempts (seq, number, started_at)
SELECT seq, attempts, $7 FROM tower_webhook_inbox WHERE state = 'running' AND token = $3;

INSERT INTO tower_webhook_events SELECT key, token, due_at FROM tower_webhook_inbox WHERE state = 'running' AND token = $3
ON CONFLICT (key) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at WHERE expires_at <= $7;

SELECT CASE WHEN claim.token IS NULL THEN 'd' WHEN claim.token = $3 THEN 'y' ELSE 'n' END,
    event.key, event.seq, attempts, replayed_after, retention,
    last.seq IS NOT NULL AND last.outcome IS NULL, last.error, head, iif(length(body) <= $6, body, NULL)
FROM tower_webhook_inbox AS event
CROSS JOIN tower_webhook_events AS claim ON claim.key = event.key
LEFT JOIN tower_webhook_requests AS request ON request.seq = event.seq
LEFT JOIN tower_webhook_attempts AS last ON last.seq = event.seq AND last.number = attempts - 1
WHERE state = 'running' AND event.token = $3
