-- Only the attempt that holds a job can move it, except that a late success still makes it done.
-- In a lane it does so only for a head that is not running, or two of the lane's jobs could overlap.
SELECT call.key + 1 AS call, 'superseded' AS refusal FROM json_each(@calls) AS call
WHERE NOT EXISTS (
    SELECT 1 FROM tower_webhook_inbox WHERE seq = value ->> 'id'
    AND (token = value ->> 'holder' OR value ->> 'outcome' = 'succeeded' AND (lane_position IS NULL OR +state IN ('pending', 'dead'))));

UPDATE tower_webhook_attempts SET took = value ->> 'took', outcome = value ->> 'outcome', error = unhex(value ->> 'error')
FROM json_each(@calls) WHERE seq = value ->> 'id' AND number = value ->> 'number' AND value ->> 'outcome' IS NOT NULL;

-- An attempt with no outcome never ran, and is withdrawn.
DELETE FROM tower_webhook_attempts WHERE (seq, number) IN (
    SELECT seq, value ->> 'number' FROM json_each(@calls) CROSS JOIN tower_webhook_inbox ON seq = value ->> 'id'
    WHERE value ->> 'outcome' IS NULL AND token = value ->> 'holder');

INSERT INTO tower_webhook_owed_hooks (key, endpoint, due_at)
SELECT job.key, endpoint, @now + (value ->> 'hook_due_in') FROM json_each(@calls) CROSS JOIN tower_webhook_inbox AS job ON seq = value ->> 'id'
WHERE value ->> 'hook_due_in' IS NOT NULL AND token = value ->> 'holder'
ON CONFLICT DO NOTHING;

UPDATE tower_webhook_inbox SET state = value ->> 'state', due_at = @now + (value ->> 'due_in'),
    token = iif(value ->> 'state' = 'dead', token, NULL),
    attempts = iif(value ->> 'outcome' IS NULL, (value ->> 'number') - 1, attempts),
    last_outcome = nullif(coalesce(value ->> 'outcome', last_outcome), 'succeeded'),
    lane_position = iif(value ->> 'lane' IS NULL, lane_position, NULL)
FROM json_each(@calls) WHERE seq = value ->> 'id'
    AND (token = value ->> 'holder' OR value ->> 'outcome' = 'succeeded' AND (lane_position IS NULL OR +state IN ('pending', 'dead')));
