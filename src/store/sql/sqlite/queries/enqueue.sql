-- A done job whose key has been forgotten gives way to its redelivery.
DELETE FROM tower_webhook_inbox AS old
WHERE key IN (SELECT value ->> 'key' FROM json_each(@calls)) AND +state = 'done'
    AND NOT EXISTS (SELECT 1 FROM tower_webhook_events AS held WHERE held.key = old.key AND +expires_at > @now);

-- Stores each job whose key has no live record and is not in the inbox.
-- A job in a lane is stored as blocked, and the lane is then advanced.
INSERT INTO tower_webhook_inbox (
    key, endpoint, path, event_type, type_action, sender_id, received_at, retention, due_at, lane, state, lane_position)
SELECT value ->> 'key', @queue, value ->> 'path', CAST(unhex(value ->> 'event_type') AS BLOB), CAST(unhex(value ->> 'type_action') AS BLOB),
    value ->> 'sender_id', @now, value ->> 'millis', @now, value ->> 'lane', iif(value ->> 'lane' IS NULL, 'pending', 'blocked'),
    CASE WHEN value ->> 'lane' IS NOT NULL THEN call.key + 1 + coalesce((
        SELECT lane_position FROM tower_webhook_inbox INDEXED BY tower_webhook_inbox_lanes
        WHERE lane = value ->> 'lane' AND lane_position IS NOT NULL AND state <> 'done' ORDER BY lane_position DESC LIMIT 1), 0) END
FROM json_each(@calls) AS call
WHERE NOT EXISTS (SELECT 1 FROM tower_webhook_events AS held WHERE held.key = value ->> 'key' AND +expires_at > @now)
ON CONFLICT DO NOTHING RETURNING key, seq;
