-- Begins an attempt at each job. An event's key has just been claimed, if it was free.
UPDATE tower_webhook_inbox SET state = 'running', token = value ->> 'token', due_at = @now + (value ->> 'millis'), attempts = attempts + 1
FROM json_each(@calls) WHERE seq = value ->> 'id';

INSERT INTO tower_webhook_attempts (seq, number, started_at)
SELECT seq, attempts, @now FROM json_each(@calls) CROSS JOIN tower_webhook_inbox ON seq = value ->> 'id';
