
-- A transaction that adds a job to a lane, or takes one out, locks the lane first and reads it in a later
-- statement. Otherwise an insert could see a head while the head's end saw no successor, and the lane
-- would sleep for ever. Lanes share 4,096 advisory locks, which bounds their use of the server's lock table.

-- Waits for the locks. They are taken in order, so that replicas cannot deadlock.
CREATE OR REPLACE FUNCTION tower_webhook_lock_lanes_3(lanes bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('tower_webhook_lanes'), stripe)
    FROM (SELECT DISTINCT (lane & 4095)::integer AS stripe FROM unnest(lanes) AS lane WHERE lane IS NOT NULL ORDER BY 1) AS sorted;
END
$$;

-- Waits a short time for the locks of `awaited`. Then it takes those of `lanes` that are free, and gives
-- the lanes that are not, so that a replica that hangs with a lock holds up no other lane.
CREATE OR REPLACE FUNCTION tower_webhook_try_lanes_3(lanes bigint[], awaited bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    BEGIN
        PERFORM tower_webhook_lock_lanes_3(awaited);
        IF awaited = lanes THEN
            RETURN '{}';
        END IF;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
        NULL;
    END;
    RETURN ARRAY(SELECT lane FROM unnest(lanes) AS lane
        WHERE NOT pg_try_advisory_xact_lock(hashtext('tower_webhook_lanes'), (lane & 4095)::integer));
END
$$;

-- Makes the first job of each lane its head, if it is still blocked. The lanes are locked.
CREATE OR REPLACE FUNCTION tower_webhook_advance_lanes_3(lanes bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tower_webhook_inbox SET state = 'pending', due_at = extract(epoch FROM clock_timestamp()) * 1000
    WHERE state || '' = 'blocked' AND ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM tower_webhook_inbox
            WHERE lane = wanted.lane AND lane_position IS NOT NULL AND state <> 'done' ORDER BY lane_position LIMIT 1)
        FROM unnest(lanes) AS wanted (lane) WHERE wanted.lane IS NOT NULL));
END
$$;
