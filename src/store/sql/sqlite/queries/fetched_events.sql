-- The inbox's events whose attempts have just begun.
-- `answer` and `held_path` are those of a claim that was not granted. A large body is left out.
SELECT job.seq, job.key, job.path, lane, attempts, replayed_after, retention, value ->> 'was_due_at' AS was_due_at,
    CASE WHEN held.token IS NULL THEN 'done' WHEN held.token <> job.token THEN 'pending' END AS answer,
    (SELECT kept.path FROM tower_webhook_paths AS kept WHERE kept.key = job.key) AS held_path,
    (SELECT count(*) FROM tower_webhook_attempts WHERE seq = job.seq AND number = job.attempts - 1 AND outcome IS NULL) AS interrupted,
    head, iif(length(body) <= @max_body, body, NULL) AS body, length(body) AS body_bytes
FROM json_each(@calls)
CROSS JOIN tower_webhook_inbox AS job ON job.seq = value ->> 'id'
CROSS JOIN tower_webhook_events AS held ON held.key = job.key
LEFT JOIN tower_webhook_requests AS request ON request.seq = job.seq;
