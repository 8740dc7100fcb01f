-- Parks each of the jobs that is due and that a pause covers.
UPDATE tower_webhook_inbox AS job SET state = 'pending', token = NULL, due_at = due_at + 100000000000000
WHERE EXISTS (SELECT 1 FROM tower_webhook_pauses WHERE endpoint = @queue)
    AND key IN (SELECT value ->> 'key' FROM json_each(@calls)) AND +state IN ('pending', 'running') AND +due_at <= @now AND {is_paused};
