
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
        EXECUTE format('GRANT %s ON tower_webhook_queues, tower_webhook_owed_hooks, tower_webhook_pauses TO %s', held.privilege_type, held.role);
    END LOOP;
END
$$;

ALTER TABLE tower_webhook_format REPLICA IDENTITY FULL;
UPDATE tower_webhook_format SET version = 3;
