-- DDL is not transactional here. The tables are made under other names and then
-- renamed in one step, so this script can be run again wherever it stopped.
DROP TABLE IF EXISTS `mcp_tasks$new`, `mcp_tasks$new_parts`, `mcp_tasks$new_nodes`, `mcp_tasks$new_versions`;

CREATE TABLE `mcp_tasks$new` (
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
    INDEX `idx_mcp_tasks_owner` (owner, service, id),
    INDEX `idx_mcp_tasks_expiry` (service, expires_at),
    INDEX `idx_mcp_tasks_active` (active_owner, service),
    INDEX `idx_mcp_tasks_leased` (service, node),
    INDEX `idx_mcp_tasks_queued` (service, queued_tool, owner, id),
    UNIQUE INDEX `idx_mcp_tasks_dedupe` (dedupe_key)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE `mcp_tasks$new_parts` (
    task_id varbinary(36) NOT NULL,
    name    varbinary(255) NOT NULL,
    data    longblob NOT NULL,
    PRIMARY KEY (task_id, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE `mcp_tasks$new_nodes` (
    id         varbinary(255) NOT NULL,
    service    varbinary(255) NOT NULL,
    tools      longblob NOT NULL,
    renewed_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE `mcp_tasks$new_versions` (
    version       bigint NOT NULL,
    readable_from bigint NOT NULL,
    PRIMARY KEY (version)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO `mcp_tasks$new_versions` (version, readable_from) VALUES (1, 1);

RENAME TABLE
    `mcp_tasks$new` TO `mcp_tasks`,
    `mcp_tasks$new_parts` TO `mcp_tasks_parts`,
    `mcp_tasks$new_nodes` TO `mcp_tasks_nodes`,
    `mcp_tasks$new_versions` TO `mcp_tasks_versions`;

SET sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES';

INSERT INTO mcp_tasks (id, service, owner, tool, dedupe_key, status, revision, node, active_owner, queued_tool, run_at, created_at, updated_at, expires_at, details, outcome) VALUES
('06hcvirc7044tpg5buoink7rf9pb9u4avq5g', 'compat', 'user:running', 'work_alone', NULL, 'working', 2, '06hcvirc6qn5psr54mmnd2m2qcsn3th7ragg', 'user:running', NULL, 0, MOMENT-66, MOMENT-66, MOMENT+604799934, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL),
('06hcvirc7cql61b6da1l8c2bml3faaekbb90', 'compat', 'user:queued', 'work_alone', NULL, 'working', 1, NULL, 'user:queued', 'work_alone', MOMENT-63, MOMENT-63, MOMENT-63, MOMENT+604799937, '{"retentionMs":86400000,"rerunnable":true}', NULL),
('06hcvirc7tmdebflvtrgsrh8hmbptc5v95m0', 'compat', 'user:running-once', 'work_once', NULL, 'working', 2, '06hcvirc6qn5psr54mmnd2m2qcsn3th7ragg', 'user:running-once', NULL, 0, MOMENT-59, MOMENT-58, MOMENT+604799941, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1}', NULL),
('06hcvirc8d3cl8h531n9lj3q5hns2m6kta5g', 'compat', 'user:blocked', 'interview', NULL, 'input_required', 6, '06hcvirc6qn5psr54mmnd2m2qcsn3th7ragg', 'user:blocked', NULL, 0, MOMENT-55, MOMENT-47, MOMENT+604799945, '{"retentionMs":86400000,"attempt":1,"rerunnable":true,"asked":2,"open":[2],"steps":2}', NULL),
('06hcvirc9skpivt5g87o2hi4hhgvmhofkmm0', 'compat', 'user:parked', 'park', NULL, 'input_required', 2, NULL, 'user:parked', NULL, 0, MOMENT-43, MOMENT-42, MOMENT+604799957, '{"retentionMs":86400000,"attempt":1,"parked":true,"asked":1,"open":[1],"rounds":1,"roundStart":1}', NULL),
('06hcvircamnv5mvtfui3v3umfvphjtrtfmkg', 'compat', 'user:handed-off', 'hand_off', NULL, 'working', 3, NULL, 'user:handed-off', NULL, 0, MOMENT-37, MOMENT-34, MOMENT+604799963, '{"retentionMs":86400000,"attempt":1,"handedOff":true}', NULL),
('06hcvircbdvf60kal8pihb09loj1no98psg0', 'compat', 'user:legacy', 'work', NULL, 'working', 2, '06hcvirc6qn5psr54mmnd2m2qcsn3th7ragg', 'user:legacy', NULL, 0, MOMENT-31, MOMENT-30, MOMENT+604799969, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":7200000,"attempt":1,"rerunnable":true}', NULL),
('06hcvircbsfdh3bnuiib4ob2171snu0e6qeg', 'compat', 'user:hidden', 'ask', NULL, 'input_required', 2, '06hcvirc6qn5psr54mmnd2m2qcsn3th7ragg', 'user:hidden', NULL, 0, MOMENT-27, MOMENT-26, MOMENT+86399973, '{"hidden":true,"retentionMs":3600000,"attempt":1,"rerunnable":true,"promoted":true,"asked":1,"open":[1]}', NULL),
('06hcvirccibrc4eje524ui0405m71ae3q25g', 'compat', 'user:keyed', 'end', '39cf88fa7d441ba6152c3aa8dad0df98210a3e7f', 'completed', 2, NULL, NULL, NULL, 0, MOMENT-22, MOMENT-22, MOMENT+86399978, '{"key":"f3d6f0d55b053fdeb0116c2eaffd74e9","retentionMs":86400000,"attempt":1}', '{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}'),
('06hcvircd6khiren36h0eppfkp34rc6qu5cg', 'compat', 'user:completed', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-16, MOMENT-15, MOMENT+86399985, '{"retentionMs":86400000,"attempt":1}', '{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}'),
('06hcvircdmpsgku0fb4ma7bgth1lu8md624g', 'compat', 'user:tool-error', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-13, MOMENT-12, MOMENT+86399988, '{"retentionMs":86400000,"attempt":1,"toolError":true}', '{"resultType":"complete","content":[{"type":"text","text":"ended before"}],"isError":true}'),
('06hcvirce6egp963gar123pns0sqcunnen7g', 'compat', 'user:failed', 'end', NULL, 'failed', 2, NULL, NULL, NULL, 0, MOMENT-9, MOMENT-9, MOMENT+86399991, '{"message":"failed before","retentionMs":86400000,"attempt":1}', '{"code":4242,"message":"failed before"}'),
('06hcvircehtsep0j4aodffvvf0hrbac9b44g', 'compat', 'user:cancelled', 'work', NULL, 'cancelled', 3, NULL, NULL, NULL, 0, MOMENT-6, MOMENT-4, MOMENT+86399996, '{"message":"Cancelled by its owner.","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL);

INSERT INTO mcp_tasks_parts (task_id, name, data) VALUES
('06hcvirc7044tpg5buoink7rf9pb9u4avq5g', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":1}'),
('06hcvirc7cql61b6da1l8c2bml3faaekbb90', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"path":"C:\\é''s"}'),
('06hcvirc7tmdebflvtrgsrh8hmbptc5v95m0', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcvirc8d3cl8h531n9lj3q5hns2m6kta5g', 'answer/1', '{"action":"accept","content":{"answer":"before"}}'),
('06hcvirc8d3cl8h531n9lj3q5hns2m6kta5g', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcvirc8d3cl8h531n9lj3q5hns2m6kta5g', 'question/1', '{"method":"elicitation/create","params":{"mode":"form","message":"first","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcvirc8d3cl8h531n9lj3q5hns2m6kta5g', 'question/2', '{"method":"elicitation/create","params":{"mode":"form","message":"second","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcvirc8d3cl8h531n9lj3q5hns2m6kta5g', 'step/1', '{"name":"first","result":"before"}'),
('06hcvirc8d3cl8h531n9lj3q5hns2m6kta5g', 'step/2', '{"name":"second","result":"before"}'),
('06hcvirc9skpivt5g87o2hi4hhgvmhofkmm0', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcvirc9skpivt5g87o2hi4hhgvmhofkmm0', 'question/1', '{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcvirc9skpivt5g87o2hi4hhgvmhofkmm0', 'state', '{"state":"YmVmb3Jl","keys":["mine"]}'),
('06hcvircamnv5mvtfui3v3umfvphjtrtfmkg', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcvircbdvf60kal8pihb09loj1no98psg0', 'call', '{"meta":{"progressToken":1},"value":"YmVmb3Jl","scopes":["scope"],"client":{"capabilities":{"roots":{},"elicitation":{}},"clientInfo":{"name":"old","version":"1"},"protocolVersion":"2025-11-25"}}
{"n":2}'),
('06hcvircbsfdh3bnuiib4ob2171snu0e6qeg', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
'),
('06hcvircbsfdh3bnuiib4ob2171snu0e6qeg', 'question/1', '{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcvirccibrc4eje524ui0405m71ae3q25g', 'call', '{"meta":{"io.github.mcptasks/idempotencyKey":"order 1","io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":3}'),
('06hcvircd6khiren36h0eppfkp34rc6qu5cg', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcvircdmpsgku0fb4ma7bgth1lu8md624g', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"error"}'),
('06hcvirce6egp963gar123pns0sqcunnen7g', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"failure"}'),
('06hcvircehtsep0j4aodffvvf0hrbac9b44g', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}');

INSERT INTO mcp_tasks_nodes (id, service, tools, renewed_at, expires_at) VALUES
('06hcvirc6qn5psr54mmnd2m2qcsn3th7ragg', 'compat', '["ask","end","hand_off","interview","park","work","work_alone","work_once"]', MOMENT-68, MOMENT+1932);
