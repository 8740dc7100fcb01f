
-- Stores each message whose key is new, with a delivery for each endpoint that takes it. It gives a row
-- for each such message, and one for each delivery. The keys are distinct, and `patterns` has those that
-- match each type, with spaces between them. It may run in a caller's transaction, so it finds its tables
-- in `home` and waits for no lock but that on an equal key. An ordered delivery has no place yet.
CREATE OR REPLACE FUNCTION tower_webhook_publish_3(
    home text, keys text[], tenants text[], event_types text[], patterns text[], content_types text[], lanes bigint[],
    bodies bytea[], retention bigint)
RETURNS TABLE (message text, delivery text) LANGUAGE plpgsql
SET search_path = pg_catalog SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
#variable_conflict use_column
DECLARE
    moment bigint := extract(epoch FROM clock_timestamp()) * 1000;
    path   text := set_config('search_path', home || ', pg_temp', true);
BEGIN
    RETURN QUERY
    WITH stored AS (
        INSERT INTO tower_webhook_messages (key, tenant, event_type, content_type, lane, published_at, expires_at, sweep_at, body)
        SELECT key, tenant, event_type, content_type, lane, moment, moment + tower_webhook_publish_3.retention,
            moment + tower_webhook_publish_3.retention, body
        FROM unnest(keys, tenants, event_types, content_types, lanes, bodies) AS wanted (key, tenant, event_type, content_type, lane, body)
        ON CONFLICT DO NOTHING RETURNING key, tenant, event_type, lane, array_position(keys, key) AS i
    ), job AS (
        INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, sender_id, received_at, retention, lane, state, due_at)
        SELECT '@outbox:' || taker.id || ':' || key, '@outbox', convert_to(event_type, 'UTF8'), '', key, moment, tower_webhook_publish_3.retention,
            lane # lane_salt, CASE WHEN lane IS NULL THEN 'pending' ELSE 'blocked' END, CASE WHEN lane IS NULL THEN moment ELSE 0 END
        FROM stored,
            LATERAL (SELECT endpoint FROM tower_webhook_subscriptions
                WHERE tenant = stored.tenant AND pattern = ANY (string_to_array(patterns[i], ' ')) OFFSET 0) AS subscription,
            LATERAL (SELECT id, lane_salt FROM tower_webhook_endpoints
                WHERE id = subscription.endpoint AND disabled_at IS NULL OFFSET 0) AS taker
        RETURNING sender_id, key
    )
    SELECT key COLLATE "default", NULL FROM stored UNION ALL SELECT sender_id COLLATE "default", key COLLATE "default" FROM job;
END
$$;

-- Begins an attempt at each of the outbox's locked deliveries, as tower_webhook_fetch_3 does for an inbox.
-- No key is claimed, and the head is what a worker must know of the endpoint as it is now.
CREATE OR REPLACE FUNCTION tower_webhook_begin_deliveries_3(places tid[], new_token text, lease bigint, max_body bigint)
RETURNS TABLE (seq bigint, key text, path bigint, lane bigint, attempts bigint, replayed_after bigint, retention bigint, was_due_at bigint,
    answer text, held_path bigint, interrupted bigint, head bytea, body bytea, body_bytes bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    moment bigint := extract(epoch FROM clock_timestamp()) * 1000;
BEGIN
    PERFORM tower_webhook_allow_download_3(cardinality(places) * max_body);
    RETURN QUERY
    WITH job AS (
        UPDATE tower_webhook_inbox SET state = 'running', token = new_token, due_at = moment + lease + 1, attempts = attempts + 1
        FROM (SELECT ctid AS place, due_at AS was_due_at FROM tower_webhook_inbox WHERE ctid = ANY (places) OFFSET 0) AS due
        WHERE ctid = due.place RETURNING seq, key, lane, attempts, replayed_after, retention, sender_id, was_due_at
    ), attempt AS (
        INSERT INTO tower_webhook_attempts (seq, number, started_at) SELECT seq, attempts, moment FROM job ON CONFLICT DO NOTHING
    )
    SELECT job.seq, key COLLATE "default", NULL::bigint, lane, attempts, replayed_after, retention, was_due_at, NULL::text, NULL::bigint,
        (SELECT count(*) FROM tower_webhook_attempts
            WHERE job.attempts > 1 AND seq = job.seq AND number = job.attempts - 1 AND outcome IS NULL),
        (SELECT convert_to(row_to_json(target)::text, 'UTF8') FROM (
            SELECT content_type, event_type, version, sealed, failing_since, disabled_for
            FROM tower_webhook_endpoints WHERE id = split_part(job.key, ':', 2)) AS target),
        CASE WHEN length(body) <= max_body THEN body END, length(body)::bigint
    FROM job LEFT JOIN LATERAL (
        SELECT content_type, event_type, body FROM tower_webhook_messages WHERE key = job.sender_id OFFSET 0) AS message ON true;
END
$$;
