ALTER TABLE {{.Tasks}}
    ADD COLUMN due_at      bigint,
    ADD COLUMN finished_at bigint,
    ADD COLUMN event_at    bigint,
    ADD COLUMN limit_key   text COLLATE "C",
    ADD COLUMN limit_slot  bigint,
    ADD COLUMN ending      text COLLATE "C";

CREATE INDEX {{.Index "due"}} ON {{.Tasks}} (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX {{.Index "finished"}} ON {{.Tasks}} (ending, finished_at, id, owner) WHERE active_owner IS NULL;
CREATE INDEX {{.Index "tool"}} ON {{.Tasks}} (tool, ending, finished_at, id) WHERE ending <> '';
CREATE INDEX {{.Index "event"}} ON {{.Tasks}} (service, event_at) WHERE event_at IS NOT NULL;
CREATE UNIQUE INDEX {{.Index "limit"}} ON {{.Tasks}} (limit_key, limit_slot) WHERE limit_key IS NOT NULL;

INSERT INTO {{.Versions}} (version, readable_from) VALUES (2, 2);
