-- Version 1 cannot read the tasks that version 2 has created or run, so they are deleted.
DELETE FROM {{.Parts}} WHERE task_id IN (SELECT id FROM {{.Tasks}} WHERE details LIKE '{"readableFrom":%');
DELETE FROM {{.Tasks}} WHERE details LIKE '{"readableFrom":%';
DELETE FROM {{.Versions}} WHERE version = 2;

DROP INDEX {{.Index "due"}};
DROP INDEX {{.Index "finished"}};
DROP INDEX {{.Index "tool"}};
DROP INDEX {{.Index "event"}};
DROP INDEX {{.Index "limit"}};
ALTER TABLE {{.Tasks}} DROP COLUMN due_at;
ALTER TABLE {{.Tasks}} DROP COLUMN finished_at;
ALTER TABLE {{.Tasks}} DROP COLUMN event_at;
ALTER TABLE {{.Tasks}} DROP COLUMN limit_key;
ALTER TABLE {{.Tasks}} DROP COLUMN limit_slot;
ALTER TABLE {{.Tasks}} DROP COLUMN ending;
