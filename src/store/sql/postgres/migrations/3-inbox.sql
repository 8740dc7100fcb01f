
-- The inbox also gains:
--   type_action    the type, a dot and the action; empty if there is no action, and NULL if an earlier release stored the event
--   sender_id      the sender's id, if the key does not end in it
--   last_outcome   how the last attempt ended, unless it succeeded
--   lane           the digest of the ordering key
--   lane_position  its place in that lane, until it leaves. All but the first are in the state 'blocked'
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'tower_webhook_inbox'::regclass AND attname = 'lane') THEN
        ALTER TABLE tower_webhook_inbox ADD path bigint, ADD type_action bytea, ADD sender_id text COLLATE "C",
            ADD last_outcome text COLLATE "C", ADD lane bigint, ADD lane_position bigint;
    END IF;
END $$;
