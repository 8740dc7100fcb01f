
-- The indexes of format 3. Each is built by itself, and most cover only the events that need them.
-- Those for filters have `state || ''`, so that a query's spelling decides which of them it uses.

-- It does not name the state, or each change of that would write its entry again.
CREATE INDEX IF NOT EXISTS tower_webhook_inbox_lanes ON tower_webhook_inbox (lane, lane_position)
WHERE lane_position IS NOT NULL;

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_unplaced ON tower_webhook_inbox (seq)
WHERE state = 'blocked' AND lane_position IS NULL;

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_failed_heads ON tower_webhook_inbox (endpoint, seq)
WHERE lane_position IS NOT NULL AND attempts > 0 AND state IN ('pending', 'dead');

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_turns ON tower_webhook_inbox (endpoint, tenant, (due_at + 0))
WHERE state IN ('pending', 'running') AND tenant <> '';

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_unlabelled ON tower_webhook_inbox ((state || ''), received_at, seq)
WHERE type_action IS NULL AND state <> 'running';

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_by_id ON tower_webhook_inbox (sender_id)
WHERE sender_id IS NOT NULL;

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_by_tenant ON tower_webhook_inbox (tenant, (state || ''), received_at, seq)
WHERE tenant <> '' AND state <> 'running';

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_by_type ON tower_webhook_inbox (event_type, (state || ''), received_at, seq)
WHERE length(event_type) > 0 AND state <> 'running';

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_by_action ON tower_webhook_inbox (type_action, (state || ''), received_at, seq)
WHERE length(type_action) > 0 AND state <> 'running';

CREATE INDEX IF NOT EXISTS tower_webhook_inbox_by_outcome ON tower_webhook_inbox (last_outcome, (state || ''), received_at, seq)
WHERE last_outcome IS NOT NULL AND state <> 'running';
