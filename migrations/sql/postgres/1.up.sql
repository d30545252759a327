CREATE TABLE {{.Tasks}} (
    id           text COLLATE "C" NOT NULL,
    service      text COLLATE "C" NOT NULL,
    owner        text COLLATE "C" NOT NULL,
    tool         text COLLATE "C" NOT NULL,
    dedupe_key   text COLLATE "C",
    status       text COLLATE "C" NOT NULL,
    revision     bigint NOT NULL,
    node         text COLLATE "C",
    active_owner text COLLATE "C",
    queued_tool  text COLLATE "C",
    run_at       bigint NOT NULL,
    created_at   bigint NOT NULL,
    updated_at   bigint NOT NULL,
    expires_at   bigint NOT NULL,
    details      text NOT NULL,
    outcome      bytea,
    PRIMARY KEY (id)
);

CREATE INDEX {{.Index "owner"}} ON {{.Tasks}} (owner, service, id);
CREATE INDEX {{.Index "expiry"}} ON {{.Tasks}} (service, expires_at);
CREATE INDEX {{.Index "active"}} ON {{.Tasks}} (active_owner, service) WHERE active_owner IS NOT NULL;
CREATE INDEX {{.Index "leased"}} ON {{.Tasks}} (service, node) WHERE node IS NOT NULL;
CREATE INDEX {{.Index "queued"}} ON {{.Tasks}} (service, queued_tool, owner, id) WHERE queued_tool IS NOT NULL;
CREATE UNIQUE INDEX {{.Index "dedupe"}} ON {{.Tasks}} (dedupe_key) WHERE dedupe_key IS NOT NULL;

CREATE TABLE {{.Parts}} (
    task_id text COLLATE "C" NOT NULL,
    name    text COLLATE "C" NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (task_id, name)
);

CREATE TABLE {{.Nodes}} (
    id         text COLLATE "C" NOT NULL,
    service    text COLLATE "C" NOT NULL,
    tools      text NOT NULL,
    renewed_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE {{.Versions}} (
    version       bigint NOT NULL,
    readable_from bigint NOT NULL,
    PRIMARY KEY (version)
);

INSERT INTO {{.Versions}} (version, readable_from) VALUES (1, 1);
