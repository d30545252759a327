CREATE TABLE {{.Tasks}} (
    id           text NOT NULL,
    service      text NOT NULL,
    owner        text NOT NULL,
    tool         text NOT NULL,
    dedupe_key   text,
    status       text NOT NULL,
    revision     integer NOT NULL,
    node         text,
    active_owner text,
    queued_tool  text,
    run_at       integer NOT NULL,
    created_at   integer NOT NULL,
    updated_at   integer NOT NULL,
    expires_at   integer NOT NULL,
    details      text NOT NULL,
    outcome      blob,
    PRIMARY KEY (id)
);

CREATE INDEX {{.Index "owner"}} ON {{.Tasks}} (owner, service, id);
CREATE INDEX {{.Index "expiry"}} ON {{.Tasks}} (service, expires_at);
CREATE INDEX {{.Index "active"}} ON {{.Tasks}} (active_owner, service) WHERE active_owner IS NOT NULL;
CREATE INDEX {{.Index "leased"}} ON {{.Tasks}} (service, node) WHERE node IS NOT NULL;
CREATE INDEX {{.Index "queued"}} ON {{.Tasks}} (service, queued_tool, owner, id) WHERE queued_tool IS NOT NULL;
CREATE UNIQUE INDEX {{.Index "dedupe"}} ON {{.Tasks}} (dedupe_key) WHERE dedupe_key IS NOT NULL;

CREATE TABLE {{.Parts}} (
    task_id text NOT NULL,
    name    text NOT NULL,
    data    blob NOT NULL,
    PRIMARY KEY (task_id, name)
);

CREATE TABLE {{.Nodes}} (
    id         text NOT NULL,
    service    text NOT NULL,
    tools      text NOT NULL,
    renewed_at integer NOT NULL,
    expires_at integer NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE {{.Versions}} (
    version       integer NOT NULL,
    readable_from integer NOT NULL,
    PRIMARY KEY (version)
);

INSERT INTO {{.Versions}} (version, readable_from) VALUES (1, 1);
