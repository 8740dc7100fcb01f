-- The jobs that have been due longest: any, or only those with no tenant if @tenant is empty.
SELECT seq, key, path, due_at, EXISTS (SELECT 1 FROM tower_webhook_pauses WHERE endpoint = @queue) AND {is_paused} AS is_paused
FROM tower_webhook_inbox AS job INDEXED BY tower_webhook_inbox_due
WHERE endpoint = @queue AND state IN ('pending', 'running') AND due_at BETWEEN @due_from AND @now AND (@tenant IS NULL OR tenant = @tenant)
ORDER BY due_at LIMIT @max_jobs;
