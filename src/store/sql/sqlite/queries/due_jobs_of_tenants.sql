-- The jobs of each tenant that have been due longest. A limit cannot differ by tenant, so this gives the most that any may have.
SELECT seq, job.key, job.path, due_at, EXISTS (SELECT 1 FROM tower_webhook_pauses WHERE endpoint = @queue) AND {is_paused} AS is_paused
FROM json_each(@calls) CROSS JOIN tower_webhook_inbox AS job ON seq IN (
    SELECT seq FROM tower_webhook_inbox INDEXED BY tower_webhook_inbox_turns
    WHERE endpoint = @queue AND tenant = value ->> 'tenant' AND tenant <> '' AND state IN ('pending', 'running')
        AND due_at + 0 BETWEEN value ->> 'due_from' AND @now
    ORDER BY due_at + 0 LIMIT @max_jobs)
ORDER BY due_at, seq;
