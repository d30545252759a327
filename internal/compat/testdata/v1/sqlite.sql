CREATE TABLE "mcp_tasks" (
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

CREATE INDEX "idx_mcp_tasks_owner" ON "mcp_tasks" (owner, service, id);
CREATE INDEX "idx_mcp_tasks_expiry" ON "mcp_tasks" (service, expires_at);
CREATE INDEX "idx_mcp_tasks_active" ON "mcp_tasks" (active_owner, service) WHERE active_owner IS NOT NULL;
CREATE INDEX "idx_mcp_tasks_leased" ON "mcp_tasks" (service, node) WHERE node IS NOT NULL;
CREATE INDEX "idx_mcp_tasks_queued" ON "mcp_tasks" (service, queued_tool, owner, id) WHERE queued_tool IS NOT NULL;
CREATE UNIQUE INDEX "idx_mcp_tasks_dedupe" ON "mcp_tasks" (dedupe_key) WHERE dedupe_key IS NOT NULL;

CREATE TABLE "mcp_tasks_parts" (
    task_id text NOT NULL,
    name    text NOT NULL,
    data    blob NOT NULL,
    PRIMARY KEY (task_id, name)
);

CREATE TABLE "mcp_tasks_nodes" (
    id         text NOT NULL,
    service    text NOT NULL,
    tools      text NOT NULL,
    renewed_at integer NOT NULL,
    expires_at integer NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE "mcp_tasks_versions" (
    version       integer NOT NULL,
    readable_from integer NOT NULL,
    PRIMARY KEY (version)
);

INSERT INTO "mcp_tasks_versions" (version, readable_from) VALUES (1, 1);


INSERT INTO mcp_tasks (id, service, owner, tool, dedupe_key, status, revision, node, active_owner, queued_tool, run_at, created_at, updated_at, expires_at, details, outcome) VALUES
('06hcvirarqiogd303u2hmr4chpl7t5nsfohg', 'compat', 'user:running', 'work_alone', NULL, 'working', 2, '06hcvirar0j19e037tuk27hu57c70jr91to0', 'user:running', NULL, 0, MOMENT-43, MOMENT-42, MOMENT+604799957, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL),
('06hcvirasbqkh5ecs57sva87al4g0ce76q7g', 'compat', 'user:queued', 'work_alone', NULL, 'working', 1, NULL, 'user:queued', 'work_alone', MOMENT-40, MOMENT-40, MOMENT-40, MOMENT+604799960, '{"retentionMs":86400000,"rerunnable":true}', NULL),
('06hcvirasgc521pni68t2ov971l08ifok380', 'compat', 'user:running-once', 'work_once', NULL, 'working', 2, '06hcvirar0j19e037tuk27hu57c70jr91to0', 'user:running-once', NULL, 0, MOMENT-38, MOMENT-38, MOMENT+604799962, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1}', NULL),
('06hcvirasll6f2p8plvlt6r5k0uav97hkcsg', 'compat', 'user:blocked', 'interview', NULL, 'input_required', 6, '06hcvirar0j19e037tuk27hu57c70jr91to0', 'user:blocked', NULL, 0, MOMENT-37, MOMENT-28, MOMENT+604799963, '{"retentionMs":86400000,"attempt":1,"rerunnable":true,"asked":2,"open":[2],"steps":2}', NULL),
('06hcvirau034sue5lftsch3c7mp7kjni8590', 'compat', 'user:parked', 'park', NULL, 'input_required', 2, NULL, 'user:parked', NULL, 0, MOMENT-26, MOMENT-25, MOMENT+604799974, '{"retentionMs":86400000,"attempt":1,"parked":true,"asked":1,"open":[1],"rounds":1,"roundStart":1}', NULL),
('06hcvirauemha34iekdrmfsbbiqkf1u3qlh0', 'compat', 'user:handed-off', 'hand_off', NULL, 'working', 3, NULL, 'user:handed-off', NULL, 0, MOMENT-23, MOMENT-22, MOMENT+604799977, '{"retentionMs":86400000,"attempt":1,"handedOff":true}', NULL),
('06hcviraupls2jliapekobc7b3akppbsg3r0', 'compat', 'user:legacy', 'work', NULL, 'working', 2, '06hcvirar0j19e037tuk27hu57c70jr91to0', 'user:legacy', NULL, 0, MOMENT-20, MOMENT-19, MOMENT+604799980, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":7200000,"attempt":1,"rerunnable":true}', NULL),
('06hcvirav0gcdu9kcdcqqts1nsnn0dqr9gbg', 'compat', 'user:hidden', 'ask', NULL, 'input_required', 2, '06hcvirar0j19e037tuk27hu57c70jr91to0', 'user:hidden', NULL, 0, MOMENT-17, MOMENT-17, MOMENT+86399983, '{"hidden":true,"retentionMs":3600000,"attempt":1,"rerunnable":true,"promoted":true,"asked":1,"open":[1]}', NULL),
('06hcviravdovl7fsmcle2uqa75tf6fatb20g', 'compat', 'user:keyed', 'end', '39cf88fa7d441ba6152c3aa8dad0df98210a3e7f', 'completed', 2, NULL, NULL, NULL, 0, MOMENT-15, MOMENT-14, MOMENT+86399986, '{"key":"f3d6f0d55b053fdeb0116c2eaffd74e9","retentionMs":86400000,"attempt":1}', CAST('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}' AS BLOB)),
('06hcviravn6lgsr45bcks88d4tcf1babgms0', 'compat', 'user:completed', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-12, MOMENT-11, MOMENT+86399989, '{"retentionMs":86400000,"attempt":1}', CAST('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}' AS BLOB)),
('06hcvirb00v5toqmbnf5souicult6bqptkag', 'compat', 'user:tool-error', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-10, MOMENT-9, MOMENT+86399991, '{"retentionMs":86400000,"attempt":1,"toolError":true}', CAST('{"resultType":"complete","content":[{"type":"text","text":"ended before"}],"isError":true}' AS BLOB)),
('06hcvirb0aaqjqn9g8rnu271ns6ipem3i210', 'compat', 'user:failed', 'end', NULL, 'failed', 2, NULL, NULL, NULL, 0, MOMENT-8, MOMENT-7, MOMENT+86399993, '{"message":"failed before","retentionMs":86400000,"attempt":1}', CAST('{"code":4242,"message":"failed before"}' AS BLOB)),
('06hcvirb0k8psd28n4h1krqkj4l01tsgmibg', 'compat', 'user:cancelled', 'work', NULL, 'cancelled', 3, NULL, NULL, NULL, 0, MOMENT-5, MOMENT-3, MOMENT+86399997, '{"message":"Cancelled by its owner.","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL);

INSERT INTO mcp_tasks_parts (task_id, name, data) VALUES
('06hcvirarqiogd303u2hmr4chpl7t5nsfohg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":1}' AS BLOB)),
('06hcvirasbqkh5ecs57sva87al4g0ce76q7g', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"path":"C:\\é''s"}' AS BLOB)),
('06hcvirasgc521pni68t2ov971l08ifok380', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcvirasll6f2p8plvlt6r5k0uav97hkcsg', 'answer/1', CAST('{"action":"accept","content":{"answer":"before"}}' AS BLOB)),
('06hcvirasll6f2p8plvlt6r5k0uav97hkcsg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcvirasll6f2p8plvlt6r5k0uav97hkcsg', 'question/1', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"first","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcvirasll6f2p8plvlt6r5k0uav97hkcsg', 'question/2', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"second","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcvirasll6f2p8plvlt6r5k0uav97hkcsg', 'step/1', CAST('{"name":"first","result":"before"}' AS BLOB)),
('06hcvirasll6f2p8plvlt6r5k0uav97hkcsg', 'step/2', CAST('{"name":"second","result":"before"}' AS BLOB)),
('06hcvirau034sue5lftsch3c7mp7kjni8590', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcvirau034sue5lftsch3c7mp7kjni8590', 'question/1', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcvirau034sue5lftsch3c7mp7kjni8590', 'state', CAST('{"state":"YmVmb3Jl","keys":["mine"]}' AS BLOB)),
('06hcvirauemha34iekdrmfsbbiqkf1u3qlh0', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcviraupls2jliapekobc7b3akppbsg3r0', 'call', CAST('{"meta":{"progressToken":1},"value":"YmVmb3Jl","scopes":["scope"],"client":{"capabilities":{"roots":{},"elicitation":{}},"clientInfo":{"name":"old","version":"1"},"protocolVersion":"2025-11-25"}}
{"n":2}' AS BLOB)),
('06hcvirav0gcdu9kcdcqqts1nsnn0dqr9gbg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
' AS BLOB)),
('06hcvirav0gcdu9kcdcqqts1nsnn0dqr9gbg', 'question/1', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcviravdovl7fsmcle2uqa75tf6fatb20g', 'call', CAST('{"meta":{"io.github.mcptasks/idempotencyKey":"order 1","io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":3}' AS BLOB)),
('06hcviravn6lgsr45bcks88d4tcf1babgms0', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcvirb00v5toqmbnf5souicult6bqptkag', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"error"}' AS BLOB)),
('06hcvirb0aaqjqn9g8rnu271ns6ipem3i210', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"failure"}' AS BLOB)),
('06hcvirb0k8psd28n4h1krqkj4l01tsgmibg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB));

INSERT INTO mcp_tasks_nodes (id, service, tools, renewed_at, expires_at) VALUES
('06hcvirar0j19e037tuk27hu57c70jr91to0', 'compat', '["ask","end","hand_off","interview","park","work","work_alone","work_once"]', MOMENT-49, MOMENT+1951);
