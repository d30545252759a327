-- DDL is not transactional here. The tables are made under other names and then
-- renamed in one step, so this script can be run again wherever it stopped.
DROP TABLE IF EXISTS {{.Draft.Tasks}}, {{.Draft.Parts}}, {{.Draft.Nodes}}, {{.Draft.Versions}};

CREATE TABLE {{.Draft.Tasks}} (
    id           varbinary(36) NOT NULL,
    service      varbinary(255) NOT NULL,
    owner        varbinary(1541) NOT NULL,
    tool         varbinary(255) NOT NULL,
    dedupe_key   varbinary(40),
    status       varbinary(32) NOT NULL,
    revision     bigint NOT NULL,
    node         varbinary(255),
    active_owner varbinary(1541),
    queued_tool  varbinary(255),
    run_at       bigint NOT NULL,
    created_at   bigint NOT NULL,
    updated_at   bigint NOT NULL,
    expires_at   bigint NOT NULL,
    details      longblob NOT NULL,
    outcome      longblob,
    PRIMARY KEY (id),
    INDEX {{.Index "owner"}} (owner, service, id),
    INDEX {{.Index "expiry"}} (service, expires_at),
    INDEX {{.Index "active"}} (active_owner, service),
    INDEX {{.Index "leased"}} (service, node),
    INDEX {{.Index "queued"}} (service, queued_tool, owner, id),
    UNIQUE INDEX {{.Index "dedupe"}} (dedupe_key)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE {{.Draft.Parts}} (
    task_id varbinary(36) NOT NULL,
    name    varbinary(255) NOT NULL,
    data    longblob NOT NULL,
    PRIMARY KEY (task_id, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE {{.Draft.Nodes}} (
    id         varbinary(255) NOT NULL,
    service    varbinary(255) NOT NULL,
    tools      longblob NOT NULL,
    renewed_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE {{.Draft.Versions}} (
    version       bigint NOT NULL,
    readable_from bigint NOT NULL,
    PRIMARY KEY (version)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO {{.Draft.Versions}} (version, readable_from) VALUES (1, 1);

RENAME TABLE
    {{.Draft.Tasks}} TO {{.Tasks}},
    {{.Draft.Parts}} TO {{.Parts}},
    {{.Draft.Nodes}} TO {{.Nodes}},
    {{.Draft.Versions}} TO {{.Versions}};
