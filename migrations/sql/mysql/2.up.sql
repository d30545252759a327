-- DDL is not transactional here, so one statement makes the whole change.
ALTER TABLE {{.Tasks}}
    ADD COLUMN due_at      bigint,
    ADD COLUMN finished_at bigint,
    ADD COLUMN event_at    bigint,
    ADD COLUMN limit_key   varbinary(40),
    ADD COLUMN limit_slot  bigint,
    ADD COLUMN ending      varbinary(16),
    ADD INDEX {{.Index "due"}} (due_at),
    ADD INDEX {{.Index "finished"}} (ending, finished_at, id, owner),
    ADD INDEX {{.Index "tool"}} (tool, ending, finished_at, id),
    ADD INDEX {{.Index "event"}} (service, event_at),
    ADD UNIQUE INDEX {{.Index "limit"}} (limit_key, limit_slot);

INSERT INTO {{.Versions}} (version, readable_from) VALUES (2, 2);
