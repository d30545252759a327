-- Version 1 cannot read the tasks that version 2 has created or run, so they are deleted.
DELETE t, p FROM {{.Tasks}} t LEFT JOIN {{.Parts}} p ON p.task_id = t.id WHERE t.details LIKE '{"readableFrom":%';
DELETE FROM {{.Versions}} WHERE version = 2;

ALTER TABLE {{.Tasks}}
    DROP INDEX {{.Index "due"}},
    DROP INDEX {{.Index "finished"}},
    DROP INDEX {{.Index "tool"}},
    DROP INDEX {{.Index "event"}},
    DROP INDEX {{.Index "limit"}},
    DROP COLUMN due_at,
    DROP COLUMN finished_at,
    DROP COLUMN event_at,
    DROP COLUMN limit_key,
    DROP COLUMN limit_slot,
    DROP COLUMN ending;
