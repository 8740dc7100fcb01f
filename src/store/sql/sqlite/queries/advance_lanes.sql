-- Makes the first job of each call's lane its head, if it is still blocked.
UPDATE tower_webhook_inbox SET state = 'pending', due_at = @now
WHERE +state = 'blocked' AND seq IN (
    SELECT (SELECT seq FROM tower_webhook_inbox INDEXED BY tower_webhook_inbox_lanes
        WHERE lane = value ->> 'lane' AND lane_position IS NOT NULL AND state <> 'done' ORDER BY lane_position LIMIT 1)
    FROM json_each(@calls));
