
-- The functions that every event calls. They live in the database because it then keeps their plans,
-- also behind a pooler. A function's name ends in its version: to change one, add it under a new
-- name, so that older replicas keep theirs. Adding one does not raise the format.
--
-- Those that take lists answer with a row for each call that they did not apply. `call` is its
-- position from 1, and `answer` is 'absent', 'pending' or 'done' for the record that was found, or
-- 'locked'. None waits for a row that exists, so one transaction cannot hold up other events.

-- Starts each write. The shared lock marks the transaction in pg_locks, where its client can see
-- whether it is still running.
CREATE OR REPLACE PROCEDURE tower_webhook_begin_3(marker_high integer, marker_low integer) LANGUAGE plpgsql AS $$
DECLARE
    ignored boolean := pg_try_advisory_xact_lock_shared(marker_high, marker_low);
BEGIN
    -- A setting that waits for more, such as a standby, is left alone.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END
$$;

-- Takes each key that is absent or expired, for a lease of `millis`.
CREATE OR REPLACE FUNCTION tower_webhook_claim_3(keys text[], tokens text[], paths bigint[], millis bigint[])
RETURNS TABLE (call bigint, answer text, path bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    inserted bigint;
BEGIN
    -- The look-up comes first because ON CONFLICT would wait for a transaction that is changing the row.
    INSERT INTO tower_webhook_events (key, token, path, expires_at)
    SELECT key, token, path, clock_timestamp() + ms * interval '1 millisecond'
    FROM unnest(keys, tokens, paths, millis) AS wanted (key, token, path, ms)
    WHERE (SELECT true FROM tower_webhook_events WHERE key = wanted.key) IS NULL
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS inserted = ROW_COUNT;
    IF inserted = cardinality(keys) THEN
        RETURN;
    END IF;

    UPDATE tower_webhook_events
    SET token = wanted.token, path = wanted.path, expires_at = clock_timestamp() + ms * interval '1 millisecond'
    FROM unnest(keys, tokens, paths, millis) AS wanted (key, token, path, ms), LATERAL (
        SELECT ctid AS place FROM tower_webhook_events WHERE key = wanted.key AND expires_at <= clock_timestamp()
        FOR NO KEY UPDATE SKIP LOCKED) AS expired
    WHERE ctid = expired.place;

    RETURN QUERY
    SELECT wanted.call, CASE WHEN held.key IS NULL THEN 'locked' WHEN held.token IS NULL THEN 'done' ELSE 'pending' END, held.path
    FROM unnest(keys, tokens) WITH ORDINALITY AS wanted (key, token, call) LEFT JOIN LATERAL (
        SELECT key, token, path FROM tower_webhook_events WHERE key = wanted.key AND expires_at > clock_timestamp()
        OFFSET 0) AS held ON true
    WHERE held.token IS DISTINCT FROM wanted.token;
END
$$;

-- Marks each key done for `millis`, whoever holds it.
CREATE OR REPLACE FUNCTION tower_webhook_complete_3(keys text[], paths bigint[], millis bigint[])
RETURNS TABLE (call bigint, answer text, path bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    moment  timestamptz := clock_timestamp();
    updated bigint;
    until   timestamptz;
BEGIN
    UPDATE tower_webhook_events SET token = NULL, path = wanted.path, expires_at = moment + ms * interval '1 millisecond'
    FROM unnest(keys, paths, millis) AS wanted (key, path, ms), LATERAL (
        SELECT ctid AS place FROM tower_webhook_events WHERE key = wanted.key FOR NO KEY UPDATE SKIP LOCKED) AS held
    WHERE ctid = held.place;
    GET DIAGNOSTICS updated = ROW_COUNT;
    IF updated = cardinality(keys) THEN
        RETURN;
    END IF;

    -- Some key has no record, is locked, or is in the list twice.
    FOR i IN 1 .. cardinality(keys) LOOP
        until := moment + millis[i] * interval '1 millisecond';
        IF NOT EXISTS (SELECT FROM tower_webhook_events WHERE key = keys[i]) THEN
            BEGIN
                INSERT INTO tower_webhook_events (key, path, expires_at) VALUES (keys[i], paths[i], until) ON CONFLICT DO NOTHING;
            EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
                NULL;  -- Another transaction is inserting the key, which the check below reports.
            END;
        END IF;
        IF (SELECT token IS NULL AND expires_at >= until FROM tower_webhook_events WHERE key = keys[i]) IS NOT TRUE THEN
            RETURN QUERY SELECT i::bigint, 'locked', NULL::bigint;
        END IF;
    END LOOP;
END
$$;

-- Does a batch of one claim, or of one completion if there is no token. The usual case is tried first,
-- since the lists and the query around a function would slow a lone event. The answer is NULL if the
-- call was applied.
CREATE OR REPLACE PROCEDURE tower_webhook_write_one_3(
    wanted_key text, wanted_token text, wanted_path bigint, millis bigint, INOUT call bigint, INOUT answer text, INOUT path bigint)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off SET lock_timeout = 250
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_column
DECLARE
    until timestamptz := clock_timestamp() + millis * interval '1 millisecond';
BEGIN
    IF wanted_token IS NOT NULL THEN
        INSERT INTO tower_webhook_events (key, token, path, expires_at) SELECT wanted_key, wanted_token, wanted_path, until
        WHERE NOT EXISTS (SELECT FROM tower_webhook_events WHERE key = wanted_key) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            SELECT answer, path INTO answer, path
            FROM tower_webhook_claim_3(ARRAY[wanted_key], ARRAY[wanted_token], ARRAY[wanted_path], ARRAY[millis]);
        END IF;
    ELSE
        UPDATE tower_webhook_events SET token = NULL, path = wanted_path, expires_at = until
        WHERE ctid = (SELECT ctid FROM tower_webhook_events WHERE key = wanted_key FOR NO KEY UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            SELECT answer INTO answer FROM tower_webhook_complete_3(ARRAY[wanted_key], ARRAY[wanted_path], ARRAY[millis]);
        END IF;
    END IF;
END
$$;

-- Deletes each live record that has the given token. A done record's token is NULL.
CREATE OR REPLACE FUNCTION tower_webhook_remove_3(keys text[], tokens text[])
RETURNS TABLE (call bigint, answer text, path bigint) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(keys) LOOP
        DELETE FROM tower_webhook_events WHERE ctid = (
            SELECT ctid FROM tower_webhook_events
            WHERE key = keys[i] AND token IS NOT DISTINCT FROM tokens[i] AND expires_at > clock_timestamp()
            FOR UPDATE SKIP LOCKED);
        CONTINUE WHEN FOUND;
        PERFORM FROM tower_webhook_events
        WHERE key = keys[i] AND token IS NOT DISTINCT FROM tokens[i] AND expires_at > clock_timestamp();
        call := i;
        answer := CASE WHEN FOUND THEN 'locked' ELSE 'absent' END;
        RETURN NEXT;
    END LOOP;
END
$$;

-- Answers every key with its record. A job that is in the inbox and not done counts as a done record.
-- Unless the keys are those of new jobs, it does so only for its retention, as its record would have.
CREATE OR REPLACE FUNCTION tower_webhook_peek_3(keys text[], are_own_keys boolean)
RETURNS TABLE (call bigint, answer text, path bigint) LANGUAGE plpgsql AS $$
DECLARE
    -- A role that only remembers ids needs no right on the inbox.
    sees_inbox boolean := has_table_privilege('tower_webhook_inbox', 'SELECT');
    is_waiting boolean;
    job_path   bigint;
BEGIN
    FOR i IN 1 .. cardinality(keys) LOOP
        call := i;
        IF sees_inbox THEN
            SELECT state <> 'done' AND (are_own_keys OR received_at + retention > extract(epoch FROM clock_timestamp()) * 1000), job.path
            INTO is_waiting, job_path FROM tower_webhook_inbox AS job WHERE key = keys[i];
        END IF;
        IF is_waiting THEN
            answer := 'done';
            path := job_path;
        ELSE
            SELECT CASE WHEN token IS NULL THEN 'done' ELSE 'pending' END, held.path INTO answer, path
            FROM tower_webhook_events AS held WHERE key = keys[i] AND expires_at > clock_timestamp();
            answer := coalesce(answer, 'absent');
        END IF;
        RETURN NEXT;
    END LOOP;
END
$$;
