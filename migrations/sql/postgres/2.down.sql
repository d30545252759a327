-- Version 1 cannot read the tasks that version 2 has created or run, so they are deleted.
DELETE FROM {{.Parts}} WHERE task_id IN (SELECT id FROM {{.Tasks}} WHERE details LIKE '{"readableFrom":%');
DELETE FROM {{.Tasks}} WHERE details LIKE '{"readableFrom":%';
DELETE FROM {{.Versions}} WHERE version = 2;

ALTER TABLE {{.Tasks}}
    DROP COLUMN due_at,
    DROP COLUMN finished_at,
    DROP COLUMN event_at,
    DROP COLUMN limit_key,
    DROP COLUMN limit_slot,
    DROP COLUMN ending;
