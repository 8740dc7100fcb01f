
-- Stores each job whose key has no live record and is not in the inbox. The keys are distinct.
-- It answers 'locked' for a new job whose lane another transaction holds.
CREATE OR REPLACE FUNCTION tower_webhook_enqueue_3(
    queue text, keys text[], paths bigint[], lanes bigint[], event_types bytea[], type_actions bytea[], sender_ids text[],
    retentions bigint[], heads bytea[], bodies bytea[])
RETURNS TABLE (call bigint, answer text, path bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    has_lanes    boolean := cardinality(array_remove(lanes, NULL)) > 0;
    locked_lanes bigint[] := '{}';
    may_park     boolean := false;
    moment       bigint;
    stored       integer[] := '{}';
BEGIN
    IF has_lanes THEN
        locked_lanes := tower_webhook_try_lanes_3(lanes, awaited => lanes);
    END IF;
    -- While a pause is being lifted, parking is left to the fetch.
    IF EXISTS (SELECT FROM tower_webhook_pauses WHERE endpoint = queue) THEN
        may_park := pg_try_advisory_xact_lock_shared(hashtext('tower_webhook_pauses'), 0);
    END IF;
    moment := extract(epoch FROM clock_timestamp()) * 1000;
    LOOP
        WITH job AS (
            INSERT INTO tower_webhook_inbox (
                key, endpoint, path, event_type, type_action, sender_id, received_at, retention, lane, lane_position, state, due_at)
            SELECT key, queue, path, event_type, type_action, sender_id, moment, retention, lane,
                CASE WHEN lane IS NOT NULL THEN coalesce(tail.lane_position, 0) + i END,
                CASE WHEN lane IS NOT NULL AND (tail.lane_position IS NOT NULL OR array_position(lanes, lane) < i) THEN 'blocked' ELSE 'pending' END,
                CASE WHEN may_park AND tower_webhook_is_paused_3(queue, key, event_type, type_action) THEN moment + 100000000000000 ELSE moment END
            FROM unnest(keys, paths, lanes, event_types, type_actions, sender_ids, retentions)
                WITH ORDINALITY AS wanted (key, path, lane, event_type, type_action, sender_id, retention, i)
            LEFT JOIN LATERAL (
                SELECT lane_position FROM tower_webhook_inbox
                WHERE wanted.lane IS NOT NULL AND lane = wanted.lane AND lane_position IS NOT NULL AND state <> 'done'
                ORDER BY lane_position DESC LIMIT 1) AS tail ON true
            WHERE (SELECT true FROM tower_webhook_events WHERE key = wanted.key AND expires_at > clock_timestamp()) IS NULL
                AND (lane IS NULL OR lane <> ALL (locked_lanes))
            ON CONFLICT DO NOTHING RETURNING seq, array_position(keys, key) AS i
        ), request AS (
            INSERT INTO tower_webhook_requests (seq, head, body) SELECT seq, heads[i], bodies[i] FROM job
        )
        SELECT stored || array_agg(i) INTO stored FROM job;
        IF cardinality(stored) = cardinality(keys) THEN
            RETURN;
        END IF;
        -- The job that was to be a lane's head may be among those that were not stored.
        IF has_lanes THEN
            PERFORM tower_webhook_advance_lanes_3(ARRAY(SELECT lane FROM unnest(lanes) AS lane WHERE lane <> ALL (locked_lanes)));
        END IF;

        -- A done job whose key has been forgotten gives way to its redelivery.
        DELETE FROM tower_webhook_inbox AS old
        WHERE key = ANY (keys) AND state || '' = 'done'
            AND (SELECT true FROM tower_webhook_events WHERE key = old.key AND expires_at > clock_timestamp()) IS NULL;
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN QUERY SELECT call, CASE WHEN answer = 'absent' AND lanes[call] = ANY (locked_lanes) THEN 'locked' ELSE answer END, path
    FROM tower_webhook_peek_3(keys, are_own_keys => true) WHERE call <> ALL (stored);
END
$$;

-- Records finished attempts. It answers 'locked' for one that must be sent again, and 'superseded' for
-- one whose job another attempt has taken. An attempt with no outcome never ran, and is withdrawn.
-- `left_lanes` has the lane of each job that leaves one, whose successor there becomes the head.
-- `awaited_lanes` lacks those that were locked the last time, or every round would wait for them.
CREATE OR REPLACE FUNCTION tower_webhook_finish_3(
    queue text, keys text[], ids bigint[], tokens text[], numbers bigint[], states text[], due_in bigint[],
    outcomes text[], durations bigint[], errors bytea[], hook_due_in bigint[], left_lanes bigint[], awaited_lanes bigint[],
    completed_keys text[], completed_paths bigint[], completed_millis bigint[], released_keys text[], released_tokens text[])
RETURNS TABLE (call bigint, refusal text) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    moment       bigint;
    -- A job must not be done while its key is not, nor leave a lane that cannot advance. So these
    -- keys' jobs are left as they are.
    locked_keys  text[] := '{}';
    locked_lanes bigint[];
    -- The calls whose jobs have a successor in their lanes, and the rows of those successors.
    followed     bigint[];
    successors   tid[];
    moved        bigint[];
BEGIN
    IF cardinality(keys) = 0 THEN
        RETURN;
    END IF;
    IF cardinality(array_remove(left_lanes, NULL)) > 0 THEN
        locked_lanes := tower_webhook_try_lanes_3(left_lanes, awaited_lanes);
        -- The search starts at the head, since an open snapshot keeps earlier jobs in the index.
        SELECT array_agg(call) FILTER (WHERE free.place IS NOT NULL), array_agg(free.place) FILTER (WHERE free.place IS NOT NULL),
            coalesce(array_agg(key) FILTER (WHERE lane = ANY (locked_lanes) OR successor.place IS NOT NULL AND free.place IS NULL), '{}')
        INTO followed, successors, locked_keys
        FROM unnest(keys, left_lanes) WITH ORDINALITY AS finished (key, lane, call)
        LEFT JOIN LATERAL (
            SELECT ctid AS place FROM tower_webhook_inbox
            WHERE finished.lane <> ALL (locked_lanes) AND lane = finished.lane AND state <> 'done'
                AND lane_position > (SELECT lane_position FROM tower_webhook_inbox WHERE key = finished.key)
            ORDER BY lane_position LIMIT 1) AS successor ON true
        LEFT JOIN LATERAL (
            SELECT ctid AS place FROM tower_webhook_inbox WHERE ctid = successor.place FOR NO KEY UPDATE SKIP LOCKED) AS free ON true
        WHERE finished.lane IS NOT NULL;
    END IF;
    moment := extract(epoch FROM clock_timestamp()) * 1000;
    IF cardinality(completed_keys) > 0 THEN
        locked_keys := locked_keys || ARRAY(SELECT completed_keys[call] FROM tower_webhook_complete_3(completed_keys, completed_paths, completed_millis));
    END IF;
    IF cardinality(released_keys) > 0 THEN
        PERFORM FROM tower_webhook_remove_3(released_keys, released_tokens);
    END IF;

    -- Only the attempt that holds a job can move it, except that a late success still makes it done.
    -- In a lane it does so only for a head that is not running, or two of the lane's jobs could overlap.
    -- `seq + 0` keeps the planner from looking for the job in the index for lists.
    WITH finished AS (
        SELECT * FROM unnest(keys, ids, tokens, numbers, states, due_in, outcomes, durations, errors, left_lanes)
            WITH ORDINALITY AS finished (key, id, token, number, state, due_in, outcome, took, error, left_lane, call)
        WHERE key <> ALL (locked_keys)
    ), attempt AS (
        UPDATE tower_webhook_attempts SET took = finished.took, outcome = finished.outcome, error = finished.error
        FROM finished, LATERAL (
            SELECT ctid AS place FROM tower_webhook_attempts WHERE seq = finished.id AND number = finished.number
            FOR NO KEY UPDATE SKIP LOCKED) AS found
        WHERE ctid = found.place AND finished.outcome IS NOT NULL
        RETURNING call
    ), job AS (
        UPDATE tower_webhook_inbox AS job SET state = finished.state, due_at = moment + finished.due_in,
            token = CASE finished.state WHEN 'dead' THEN finished.token END,
            attempts = CASE WHEN outcome IS NULL THEN number - 1 ELSE attempts END,
            last_outcome = nullif(coalesce(outcome, last_outcome), 'succeeded'),
            lane_position = CASE WHEN left_lane IS NULL THEN lane_position END
        FROM finished, LATERAL (
            SELECT ctid AS place FROM tower_webhook_inbox WHERE key = finished.key FOR NO KEY UPDATE SKIP LOCKED) AS found
        WHERE ctid = found.place AND job.seq + 0 = finished.id
            AND (job.token = finished.token OR outcome = 'succeeded' AND (lane_position IS NULL OR job.state || '' IN ('pending', 'dead')))
            -- If the attempt's row is locked, the job waits too, or the outcome would never be written.
            AND (outcome IS NULL OR call IN (SELECT call FROM attempt)
                OR (SELECT true FROM tower_webhook_attempts WHERE seq = finished.id AND number = finished.number) IS NULL)
        RETURNING call
    )
    SELECT coalesce(array_agg(call), '{}') INTO moved FROM job;

    IF successors IS NOT NULL THEN
        UPDATE tower_webhook_inbox SET state = 'pending', due_at = moment
        WHERE state || '' = 'blocked' AND ctid = ANY (ARRAY(
            SELECT place FROM unnest(followed, successors) AS successor (call, place) WHERE call = ANY (moved)));
    END IF;

    FOR i IN 1 .. cardinality(keys) LOOP
        IF NOT i = ANY (moved) THEN
            PERFORM FROM tower_webhook_inbox
            WHERE key = keys[i] AND seq + 0 = ids[i]
                AND (token = tokens[i] OR outcomes[i] = 'succeeded' AND (lane_position IS NULL OR state || '' IN ('pending', 'dead')));
            call := i;
            refusal := CASE WHEN FOUND THEN 'locked' ELSE 'superseded' END;
            RETURN NEXT;
            CONTINUE;
        END IF;
        IF outcomes[i] IS NULL THEN
            DELETE FROM tower_webhook_attempts WHERE ctid = (
                SELECT ctid FROM tower_webhook_attempts WHERE seq = ids[i] AND number = numbers[i] FOR UPDATE SKIP LOCKED);
        END IF;
        IF hook_due_in[i] IS NOT NULL THEN
            INSERT INTO tower_webhook_owed_hooks (key, endpoint, due_at) VALUES (keys[i], queue, moment + hook_due_in[i])
            ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
END
$$;

-- Begins an attempt at the jobs of each share that have been due longest, and claims their keys. A share
-- whose tenant is NULL takes any job. `answer` and `held_path` are those of a claim that was not granted,
-- and a job that is paused is parked and answered 'paused'. A body above `max_body` is left out.
CREATE OR REPLACE FUNCTION tower_webhook_fetch_3(
    queue text, tenants text[], due_from bigint[], max_jobs bigint[], new_token text, lease bigint, max_body bigint)
RETURNS TABLE (seq bigint, key text, path bigint, lane bigint, attempts bigint, replayed_after bigint, retention bigint, was_due_at bigint,
    answer text, held_path bigint, interrupted bigint, head bytea, body bytea, body_bytes bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    moment     bigint := extract(epoch FROM clock_timestamp()) * 1000;
    places     tid[] := '{}';
    keys       text[];
    paths      bigint[];
    due_times  bigint[];
    download   bigint;
    answers    text[] := '{}';
    held_paths bigint[] := '{}';
    refusal    record;
    first      integer := 1;
    together   integer;
BEGIN
    FOR i IN 1 .. cardinality(tenants) LOOP
        IF tenants[i] <> '' THEN
            places := places || ARRAY(SELECT ctid FROM tower_webhook_inbox
                WHERE endpoint = queue AND split_part(key, ':', 2) = tenants[i] AND split_part(key, ':', 2) <> ''
                    AND state IN ('pending', 'running') AND due_at + 0 BETWEEN due_from[i] AND moment
                ORDER BY due_at + 0 LIMIT max_jobs[i] FOR NO KEY UPDATE SKIP LOCKED);
        ELSE
            places := places || ARRAY(SELECT ctid FROM tower_webhook_inbox
                WHERE endpoint = queue AND (tenants[i] IS NULL OR split_part(key, ':', 2) = '')
                    AND state IN ('pending', 'running') AND due_at BETWEEN due_from[i] AND moment
                ORDER BY due_at LIMIT max_jobs[i] FOR NO KEY UPDATE SKIP LOCKED);
        END IF;
    END LOOP;
    IF cardinality(places) = 0 THEN
        RETURN;
    END IF;

    IF EXISTS (SELECT FROM tower_webhook_pauses WHERE endpoint = queue) THEN
        PERFORM pg_advisory_xact_lock_shared(hashtext('tower_webhook_pauses'), 0);
        -- The update moves each row that it parks, so the queries below no longer find it.
        FOR seq IN
            UPDATE tower_webhook_inbox SET state = 'pending', token = NULL, due_at = due_at + 100000000000000
            WHERE ctid = ANY (places) AND tower_webhook_is_paused_3(queue, key, event_type, type_action) RETURNING seq
        LOOP
            answer := 'paused';
            RETURN NEXT;
        END LOOP;
    END IF;

    IF queue = '@outbox' THEN
        RETURN QUERY SELECT * FROM tower_webhook_begin_deliveries_3(places, new_token, lease, max_body);
        RETURN;
    END IF;

    SELECT array_agg(key), array_agg(path), array_agg(due_at),
        sum((SELECT length(body) FROM tower_webhook_requests WHERE seq = due.seq AND length(body) <= max_body))
    INTO keys, paths, due_times, download FROM tower_webhook_inbox AS due WHERE ctid = ANY (places);
    IF keys IS NULL THEN
        RETURN;
    END IF;
    PERFORM tower_webhook_allow_download_3(download);

    -- All keys are claimed together. If an open transaction is inserting one of them, that times out,
    -- and they are claimed one by one so that only its job has to wait.
    together := cardinality(keys);
    WHILE first <= cardinality(keys) LOOP
        BEGIN
            FOR refusal IN SELECT * FROM tower_webhook_claim_3(
                keys[first : first + together - 1], array_fill(new_token, ARRAY[together]),
                paths[first : first + together - 1], array_fill(lease, ARRAY[together]))
            LOOP
                answers[first + refusal.call - 1] := refusal.answer;
                held_paths[first + refusal.call - 1] := refusal.path;
            END LOOP;
            first := first + together;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF together = 1 THEN
                answers[first] := 'locked';
                first := first + 1;
            END IF;
            together := 1;
        END;
    END LOOP;

    -- The clock is read again, so that a job falls due only after its claim has lapsed.
    moment := ceil(extract(epoch FROM clock_timestamp()) * 1000);
    RETURN QUERY
    WITH job AS (
        UPDATE tower_webhook_inbox SET state = 'running', token = new_token, due_at = moment + lease + 1, attempts = attempts + 1
        WHERE ctid = ANY (places) RETURNING seq, key, path, lane, attempts, replayed_after, retention, array_position(keys, key) AS i
    ), attempt AS (
        INSERT INTO tower_webhook_attempts (seq, number, started_at) SELECT seq, attempts, moment FROM job ON CONFLICT DO NOTHING
    )
    SELECT job.seq, key COLLATE "default", path, lane, attempts, replayed_after, retention, due_times[i], answers[i], held_paths[i],
        (SELECT count(*) FROM tower_webhook_attempts
            WHERE job.attempts > 1 AND seq = job.seq AND number = job.attempts - 1 AND outcome IS NULL),
        head, CASE WHEN length(body) <= max_body THEN body END, length(body)::bigint
    FROM job LEFT JOIN LATERAL (SELECT head, body FROM tower_webhook_requests WHERE seq = job.seq OFFSET 0) AS request ON true;
END
$$;
