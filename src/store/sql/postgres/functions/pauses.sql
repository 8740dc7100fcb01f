
-- Whether a pause that is in force covers the job. A transaction that parks jobs first shares the advisory
-- lock (hashtext('tower_webhook_pauses'), 0), which one that lifts a pause takes alone. So no job is
-- parked after its pause has been lifted.
CREATE OR REPLACE FUNCTION tower_webhook_is_paused_3(queue text, job_key text, job_type bytea, job_type_action bytea)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM tower_webhook_pauses
        WHERE endpoint = queue AND tenant IN ('', split_part(job_key, ':', 2)) AND event_type IN ('', job_type, job_type_action)
            AND lifted_at IS NULL);
END
$$;
