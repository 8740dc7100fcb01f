
-- Format 3 adds the digest of an event's path, which is absent where one key covers one path. A key's
-- digest has a table of its own, because earlier releases insert keys without naming the columns.

CREATE TABLE tower_webhook_paths (key TEXT PRIMARY KEY, path INTEGER NOT NULL) WITHOUT ROWID;
CREATE TRIGGER tower_webhook_events_deleted AFTER DELETE ON tower_webhook_events BEGIN
    DELETE FROM tower_webhook_paths WHERE key = old.key;
END;

ALTER TABLE tower_webhook_inbox ADD path INTEGER;

-- The inbox also gains the tenant field of its key, which takes no room, and:
--   type_action    the type, a dot and the action; empty if there is no action, and NULL if an earlier release stored the event
--   sender_id      the sender's id, if the key does not end in it
--   last_outcome   how the last attempt ended, unless it succeeded
--   lane           the digest of the ordering key
--   lane_position  its place in that lane, until it leaves. All but the first are in the state 'blocked'
ALTER TABLE tower_webhook_inbox ADD tenant TEXT
    AS (substr(key, instr(key, ':') + 1, instr(substr(key, instr(key, ':') + 1), ':') - 1)) VIRTUAL;
ALTER TABLE tower_webhook_inbox ADD type_action BLOB;
ALTER TABLE tower_webhook_inbox ADD sender_id TEXT;
ALTER TABLE tower_webhook_inbox ADD last_outcome TEXT;
ALTER TABLE tower_webhook_inbox ADD lane INTEGER;
ALTER TABLE tower_webhook_inbox ADD lane_position INTEGER;

-- Every endpoint that has had an inbox, so that a mistyped name can be told from an empty inbox.
CREATE TABLE tower_webhook_queues (endpoint TEXT PRIMARY KEY) WITHOUT ROWID;

-- Dead letters whose hook has not been called yet.
CREATE TABLE tower_webhook_owed_hooks (
    key      TEXT PRIMARY KEY,
    endpoint TEXT NOT NULL,
    due_at   INTEGER NOT NULL  -- when another process may make the call
) WITHOUT ROWID;
CREATE INDEX tower_webhook_owed_hooks_due ON tower_webhook_owed_hooks (endpoint, due_at);

-- An empty tenant or type means any. A pending event that a pause covers has 10^14 added to its due_at.
CREATE TABLE tower_webhook_pauses (
    endpoint    TEXT NOT NULL,
    tenant      TEXT NOT NULL,  -- as it stands in a key
    event_type  BLOB NOT NULL,
    tenant_name BLOB NOT NULL,
    paused_at   INTEGER NOT NULL,
    lifted_at   INTEGER,  -- set once it is out of force, while its events are being made due again
    PRIMARY KEY (endpoint, tenant, event_type)
) WITHOUT ROWID;

UPDATE tower_webhook_format SET version = 3;
