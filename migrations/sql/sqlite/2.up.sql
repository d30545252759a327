ALTER TABLE {{.Tasks}} ADD COLUMN due_at integer;
ALTER TABLE {{.Tasks}} ADD COLUMN finished_at integer;
ALTER TABLE {{.Tasks}} ADD COLUMN event_at integer;
ALTER TABLE {{.Tasks}} ADD COLUMN limit_key text;
ALTER TABLE {{.Tasks}} ADD COLUMN limit_slot integer;
ALTER TABLE {{.Tasks}} ADD COLUMN ending text;

CREATE INDEX {{.Index "due"}} ON {{.Tasks}} (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX {{.Index "finished"}} ON {{.Tasks}} (ending, finished_at, id, owner) WHERE active_owner IS NULL;
CREATE INDEX {{.Index "tool"}} ON {{.Tasks}} (tool, ending, finished_at, id) WHERE ending <> '';
CREATE INDEX {{.Index "event"}} ON {{.Tasks}} (service, event_at) WHERE event_at IS NOT NULL;
CREATE UNIQUE INDEX {{.Index "limit"}} ON {{.Tasks}} (limit_key, limit_slot) WHERE limit_key IS NOT NULL;

INSERT INTO {{.Versions}} (version, readable_from) VALUES (2, 2);
