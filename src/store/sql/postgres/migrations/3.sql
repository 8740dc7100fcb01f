
-- Every endpoint that has had an inbox, so that a mistyped name can be told from an empty inbox.
CREATE TABLE tower_webhook_queues (endpoint text COLLATE "C" PRIMARY KEY);

-- Dead letters whose hook has not been called yet.
CREATE TABLE tower_webhook_owed_hooks (
    key      text COLLATE "C" PRIMARY KEY,
    endpoint text COLLATE "C" NOT NULL,
    due_at   bigint NOT NULL  -- when another process may make the call
);
CREATE INDEX tower_webhook_owed_hooks_due ON tower_webhook_owed_hooks (endpoint, due_at);

-- An empty tenant or type means any. A pending event that a pause covers has 10^14 added to its due_at.
CREATE TABLE tower_webhook_pauses (
    endpoint    text COLLATE "C" NOT NULL,
    tenant      text COLLATE "C" NOT NULL,  -- as it stands in a key
    event_type  bytea NOT NULL,
    tenant_name bytea NOT NULL,
    paused_at   bigint NOT NULL,
    lifted_at   bigint,  -- set once it is out of force, while its events are being made due again
    PRIMARY KEY (endpoint, tenant, event_type)
);

-- The outbox's receivers. `sealed` is everything that a worker needs to send, encrypted.
CREATE TABLE tower_webhook_endpoints (
    id             text COLLATE "C" PRIMARY KEY,
    tenant         text COLLATE "C" NOT NULL,  -- as it stands in a key
    created_at     bigint NOT NULL,
    version        bigint NOT NULL DEFAULT 1,
    settings       bytea NOT NULL,  -- JSON, with no secret
    sealed         text COLLATE "C" NOT NULL,
    lane_salt      bigint NOT NULL,  -- makes each endpoint's lanes its own
    next_slot      bigint NOT NULL DEFAULT 0,  -- under a rate limit, when the next attempt may begin, in microseconds
    failing_since  bigint,
    last_failed_at bigint,
    disabled_at    bigint,
    disabled_for   text COLLATE "C",  -- gone or failing
    disabled_by    text COLLATE "C"  -- the key of the delivery whose attempt disabled it
);
CREATE INDEX tower_webhook_endpoints_by_tenant ON tower_webhook_endpoints (tenant, id);

-- A pattern is a type, the start of types followed by .*, or * alone.
CREATE TABLE tower_webhook_subscriptions (
    tenant   text COLLATE "C" NOT NULL,
    pattern  text COLLATE "C" NOT NULL,
    endpoint text COLLATE "C" NOT NULL,
    PRIMARY KEY (tenant, pattern, endpoint)
);

-- A message's deliveries are rows of tower_webhook_inbox whose endpoint is '@outbox', whose key is
-- '@outbox:endpoint:id:tenant' and whose sender_id is the message's key. The `error` of each of their
-- attempts is JSON, with the URL, the status and the start of the reply.
CREATE TABLE tower_webhook_messages (
    seq          bigint GENERATED ALWAYS AS IDENTITY,
    key          text COLLATE "C" PRIMARY KEY,  -- id:tenant
    tenant       text COLLATE "C" NOT NULL,
    event_type   text COLLATE "C" NOT NULL,
    content_type text COLLATE "C" NOT NULL,
    lane         bigint,
    published_at bigint NOT NULL,
    expires_at   bigint NOT NULL,
    sweep_at     bigint NOT NULL,  -- put off for as long as it has a delivery
    body         bytea NOT NULL
);
CREATE INDEX tower_webhook_messages_by_tenant ON tower_webhook_messages (tenant, published_at, seq);
CREATE INDEX tower_webhook_messages_expiry ON tower_webhook_messages (sweep_at);
ALTER TABLE tower_webhook_messages ALTER body SET STORAGE EXTERNAL;

-- Each role gets the rights on the new tables that it has on the inbox, since the application's role
-- may not be the one that migrates.
DO $$
DECLARE
    held record;
BEGIN
    FOR held IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'tower_webhook_inbox'::regclass
    LOOP
        EXECUTE format('GRANT %s ON tower_webhook_queues, tower_webhook_owed_hooks, tower_webhook_pauses,
            tower_webhook_endpoints, tower_webhook_subscriptions, tower_webhook_messages TO %s', held.privilege_type, held.role);
    END LOOP;
END
$$;

ALTER TABLE tower_webhook_format REPLICA IDENTITY FULL;
UPDATE tower_webhook_format SET version = 3;
