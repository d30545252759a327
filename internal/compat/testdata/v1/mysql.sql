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
('06hcv48j4cluftoilbbe7pjap8qpa97jqpcg', 'compat', 'user:running', 'work_alone', NULL, 'working', 2, '06hcv48j3osfrq8pacpgh4cb1f9k47t9ntvg', 'user:running', NULL, 0, MOMENT-200, MOMENT-193, MOMENT+604799800, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL),
('06hcv48j68c6s1ccpgpl5nijrlgretut28f0', 'compat', 'user:queued', 'work_alone', NULL, 'working', 1, NULL, 'user:queued', 'work_alone', MOMENT-189, MOMENT-189, MOMENT-189, MOMENT+604799811, '{"retentionMs":86400000,"rerunnable":true}', NULL),
('06hcv48j7isggibpbigi79kitsc9h8f73scg', 'compat', 'user:running-once', 'work_once', NULL, 'working', 2, '06hcv48j3osfrq8pacpgh4cb1f9k47t9ntvg', 'user:running-once', NULL, 0, MOMENT-178, MOMENT-173, MOMENT+604799822, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1}', NULL),
('06hcv48j8kf2ofg67o91op8elen0s7tpf3o0', 'compat', 'user:blocked', 'interview', NULL, 'input_required', 6, '06hcv48j3osfrq8pacpgh4cb1f9k47t9ntvg', 'user:blocked', NULL, 0, MOMENT-168, MOMENT-129, MOMENT+604799832, '{"retentionMs":86400000,"attempt":1,"rerunnable":true,"asked":2,"open":[2],"steps":2}', NULL),
('06hcv48jeprgpn31l49jlmgvr4n4qq0atu5g', 'compat', 'user:parked', 'park', NULL, 'input_required', 2, NULL, 'user:parked', NULL, 0, MOMENT-121, MOMENT-117, MOMENT+604799879, '{"retentionMs":86400000,"attempt":1,"parked":true,"asked":1,"open":[1],"rounds":1,"roundStart":1}', NULL),
('06hcv48jgicthcbctt633u0foidgpetmv640', 'compat', 'user:handed-off', 'hand_off', NULL, 'working', 3, NULL, 'user:handed-off', NULL, 0, MOMENT-107, MOMENT-97, MOMENT+604799893, '{"retentionMs":86400000,"attempt":1,"handedOff":true}', NULL),
('06hcv48jif6r70b9i8fn7f2eb9po0q4dlds0', 'compat', 'user:legacy', 'work', NULL, 'working', 2, '06hcv48j3osfrq8pacpgh4cb1f9k47t9ntvg', 'user:legacy', NULL, 0, MOMENT-92, MOMENT-89, MOMENT+604799908, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":7200000,"attempt":1,"rerunnable":true}', NULL),
('06hcv48jk28eh5ngn7ooe2q39jabvef3tnd0', 'compat', 'user:hidden', 'ask', NULL, 'input_required', 2, '06hcv48j3osfrq8pacpgh4cb1f9k47t9ntvg', 'user:hidden', NULL, 0, MOMENT-78, MOMENT-70, MOMENT+604799922, '{"hidden":true,"retentionMs":3600000,"attempt":1,"rerunnable":true,"promoted":true,"asked":1,"open":[1]}', NULL),
('06hcv48jlso7c102qr29ip9jmm5hblgo96p0', 'compat', 'user:keyed', 'end', '39cf88fa7d441ba6152c3aa8dad0df98210a3e7f', 'completed', 2, NULL, NULL, NULL, 0, MOMENT-64, MOMENT-60, MOMENT+86399940, '{"key":"f3d6f0d55b053fdeb0116c2eaffd74e9","retentionMs":86400000,"attempt":1}', '{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}'),
('06hcv48jo1t56ttvmrssjmsktmal5ve1gfk0', 'compat', 'user:completed', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-47, MOMENT-41, MOMENT+86399959, '{"retentionMs":86400000,"attempt":1}', '{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}'),
('06hcv48jpfeej0svbu7e7r1n5v9e8qqhb6hg', 'compat', 'user:tool-error', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-36, MOMENT-25, MOMENT+86399975, '{"retentionMs":86400000,"attempt":1,"toolError":true}', '{"resultType":"complete","content":[{"type":"text","text":"ended before"}],"isError":true}'),
('06hcv48jrcshmirkv78ceus7l12n0vq6sr2g', 'compat', 'user:failed', 'end', NULL, 'failed', 2, NULL, NULL, NULL, 0, MOMENT-19, MOMENT-14, MOMENT+86399986, '{"message":"failed before","retentionMs":86400000,"attempt":1}', '{"code":4242,"message":"failed before"}'),
('06hcv48jsr8cn81ro88pau2sbmflb5t767j0', 'compat', 'user:cancelled', 'work', NULL, 'cancelled', 3, NULL, NULL, NULL, 0, MOMENT-9, MOMENT-4, MOMENT+86399996, '{"message":"Cancelled by its owner.","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL);

INSERT INTO mcp_tasks_parts (task_id, name, data) VALUES
('06hcv48j4cluftoilbbe7pjap8qpa97jqpcg', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":1}'),
('06hcv48j68c6s1ccpgpl5nijrlgretut28f0', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"path":"C:\\é''s"}'),
('06hcv48j7isggibpbigi79kitsc9h8f73scg', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcv48j8kf2ofg67o91op8elen0s7tpf3o0', 'answer/1', '{"action":"accept","content":{"answer":"before"}}'),
('06hcv48j8kf2ofg67o91op8elen0s7tpf3o0', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcv48j8kf2ofg67o91op8elen0s7tpf3o0', 'question/1', '{"method":"elicitation/create","params":{"mode":"form","message":"first","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcv48j8kf2ofg67o91op8elen0s7tpf3o0', 'question/2', '{"method":"elicitation/create","params":{"mode":"form","message":"second","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcv48j8kf2ofg67o91op8elen0s7tpf3o0', 'step/1', '{"name":"first","result":"before"}'),
('06hcv48j8kf2ofg67o91op8elen0s7tpf3o0', 'step/2', '{"name":"second","result":"before"}'),
('06hcv48jeprgpn31l49jlmgvr4n4qq0atu5g', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcv48jeprgpn31l49jlmgvr4n4qq0atu5g', 'question/1', '{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcv48jeprgpn31l49jlmgvr4n4qq0atu5g', 'state', '{"state":"YmVmb3Jl","keys":["mine"]}'),
('06hcv48jgicthcbctt633u0foidgpetmv640', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcv48jif6r70b9i8fn7f2eb9po0q4dlds0', 'call', '{"meta":{"progressToken":1},"value":"YmVmb3Jl","scopes":["scope"],"client":{"capabilities":{"roots":{},"elicitation":{}},"clientInfo":{"name":"old","version":"1"},"protocolVersion":"2025-11-25"}}
{"n":2}'),
('06hcv48jk28eh5ngn7ooe2q39jabvef3tnd0', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
'),
('06hcv48jk28eh5ngn7ooe2q39jabvef3tnd0', 'question/1', '{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}'),
('06hcv48jlso7c102qr29ip9jmm5hblgo96p0', 'call', '{"meta":{"io.github.mcptasks/idempotencyKey":"order 1","io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":3}'),
('06hcv48jo1t56ttvmrssjmsktmal5ve1gfk0', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}'),
('06hcv48jpfeej0svbu7e7r1n5v9e8qqhb6hg', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"error"}'),
('06hcv48jrcshmirkv78ceus7l12n0vq6sr2g', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"failure"}'),
('06hcv48jsr8cn81ro88pau2sbmflb5t767j0', 'call', '{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}');

INSERT INTO mcp_tasks_nodes (id, service, tools, renewed_at, expires_at) VALUES
('06hcv48j3osfrq8pacpgh4cb1f9k47t9ntvg', 'compat', '["ask","end","hand_off","interview","park","work","work_alone","work_once"]', MOMENT-208, MOMENT+1792);
