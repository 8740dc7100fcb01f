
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

-- The outbox's receivers. `sealed` is everything that a worker needs to send, encrypted.
CREATE TABLE tower_webhook_endpoints (
    id             TEXT PRIMARY KEY,
    tenant         TEXT NOT NULL,  -- as it stands in a key
    created_at     INTEGER NOT NULL,
    version        INTEGER NOT NULL DEFAULT 1,
    settings       BLOB NOT NULL,  -- JSON, with no secret
    sealed         TEXT NOT NULL,
    lane_salt      INTEGER NOT NULL,  -- makes each endpoint's lanes its own
    next_slot      INTEGER NOT NULL DEFAULT 0,  -- under a rate limit, when the next attempt may begin, in microseconds
    failing_since  INTEGER,
    last_failed_at INTEGER,
    disabled_at    INTEGER,
    disabled_for   TEXT,  -- gone or failing
    disabled_by    TEXT  -- the key of the delivery whose attempt disabled it
) WITHOUT ROWID;
CREATE INDEX tower_webhook_endpoints_by_tenant ON tower_webhook_endpoints (tenant, id);

-- A pattern is a type, the start of types followed by .*, or * alone.
CREATE TABLE tower_webhook_subscriptions (
    tenant   TEXT NOT NULL,
    pattern  TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    PRIMARY KEY (tenant, pattern, endpoint)
) WITHOUT ROWID;

-- A message's deliveries are rows of tower_webhook_inbox whose endpoint is '@outbox', whose key is
-- '@outbox:endpoint:id:tenant' and whose sender_id is the message's key. The `error` of each of their
-- attempts is JSON, with the URL, the status and the start of the reply.
CREATE TABLE tower_webhook_messages (
    seq          INTEGER PRIMARY KEY,
    key          TEXT NOT NULL UNIQUE,  -- id:tenant
    tenant       TEXT NOT NULL,
    event_type   TEXT NOT NULL,
    content_type TEXT NOT NULL,
    lane         INTEGER,
    published_at INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    sweep_at     INTEGER NOT NULL,  -- put off for as long as it has a delivery
    body         BLOB NOT NULL
);
CREATE INDEX tower_webhook_messages_by_tenant ON tower_webhook_messages (tenant, published_at, seq);
CREATE INDEX tower_webhook_messages_expiry ON tower_webhook_messages (sweep_at);

UPDATE tower_webhook_format SET version = 3;
