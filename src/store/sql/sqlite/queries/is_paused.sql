EXISTS (SELECT 1 FROM tower_webhook_pauses AS pause
    WHERE pause.endpoint = job.endpoint AND pause.tenant IN ('', job.tenant)
        AND pause.event_type IN (x'', job.event_type, job.type_action) AND lifted_at IS NULL)
