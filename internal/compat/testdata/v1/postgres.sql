CREATE TABLE "mcp_tasks" (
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

CREATE INDEX "idx_mcp_tasks_owner" ON "mcp_tasks" (owner, service, id);
CREATE INDEX "idx_mcp_tasks_expiry" ON "mcp_tasks" (service, expires_at);
CREATE INDEX "idx_mcp_tasks_active" ON "mcp_tasks" (active_owner, service) WHERE active_owner IS NOT NULL;
CREATE INDEX "idx_mcp_tasks_leased" ON "mcp_tasks" (service, node) WHERE node IS NOT NULL;
CREATE INDEX "idx_mcp_tasks_queued" ON "mcp_tasks" (service, queued_tool, owner, id) WHERE queued_tool IS NOT NULL;
CREATE UNIQUE INDEX "idx_mcp_tasks_dedupe" ON "mcp_tasks" (dedupe_key) WHERE dedupe_key IS NOT NULL;

CREATE TABLE "mcp_tasks_parts" (
    task_id text COLLATE "C" NOT NULL,
    name    text COLLATE "C" NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (task_id, name)
);

CREATE TABLE "mcp_tasks_nodes" (
    id         text COLLATE "C" NOT NULL,
    service    text COLLATE "C" NOT NULL,
    tools      text NOT NULL,
    renewed_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE "mcp_tasks_versions" (
    version       bigint NOT NULL,
    readable_from bigint NOT NULL,
    PRIMARY KEY (version)
);

INSERT INTO "mcp_tasks_versions" (version, readable_from) VALUES (1, 1);


INSERT INTO mcp_tasks (id, service, owner, tool, dedupe_key, status, revision, node, active_owner, queued_tool, run_at, created_at, updated_at, expires_at, details, outcome) VALUES
('06hcvirlqibjei7coipcja04b74s7icb9710', 'compat', 'user:running', 'work_alone', NULL, 'working', 2, '06hcvirlq1jtnhas8fpfhgi4db30iuhk49q0', 'user:running', NULL, 0, MOMENT-58, MOMENT-57, MOMENT+604799942, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL),
('06hcvirlrpd24g34ap98du9hgh1onoike44g', 'compat', 'user:queued', 'work_alone', NULL, 'working', 1, NULL, 'user:queued', 'work_alone', MOMENT-49, MOMENT-49, MOMENT-49, MOMENT+604799951, '{"retentionMs":86400000,"rerunnable":true}', NULL),
('06hcvirlt20lnu6t8nul3v1dupsfdq7j3cag', 'compat', 'user:running-once', 'work_once', NULL, 'working', 2, '06hcvirlq1jtnhas8fpfhgi4db30iuhk49q0', 'user:running-once', NULL, 0, MOMENT-40, MOMENT-38, MOMENT+604799960, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1}', NULL),
('06hcvirlti1rnobgc7qkn08fmggussggl5ig', 'compat', 'user:blocked', 'interview', NULL, 'input_required', 6, '06hcvirlq1jtnhas8fpfhgi4db30iuhk49q0', 'user:blocked', NULL, 0, MOMENT-36, MOMENT-29, MOMENT+604799964, '{"retentionMs":86400000,"attempt":1,"rerunnable":true,"asked":2,"open":[2],"steps":2}', NULL),
('06hcvirlur14tgpi6c55ic8i8auiqr39t93g', 'compat', 'user:parked', 'park', NULL, 'input_required', 2, NULL, 'user:parked', NULL, 0, MOMENT-26, MOMENT-25, MOMENT+604799974, '{"retentionMs":86400000,"attempt":1,"parked":true,"asked":1,"open":[1],"rounds":1,"roundStart":1}', NULL),
('06hcvirlvadk8ge16d8iad9sr2564nufm9og', 'compat', 'user:handed-off', 'hand_off', NULL, 'working', 3, NULL, 'user:handed-off', NULL, 0, MOMENT-22, MOMENT-20, MOMENT+604799978, '{"retentionMs":86400000,"attempt":1,"handedOff":true}', NULL),
('06hcvirlvl8jvnmjo12vkl075e64gcb2m0rg', 'compat', 'user:legacy', 'work', NULL, 'working', 2, '06hcvirlq1jtnhas8fpfhgi4db30iuhk49q0', 'user:legacy', NULL, 0, MOMENT-18, MOMENT-17, MOMENT+604799982, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":7200000,"attempt":1,"rerunnable":true}', NULL),
('06hcvirm01c7ljh64s07ufb5u5sjj645uv00', 'compat', 'user:hidden', 'ask', NULL, 'input_required', 2, '06hcvirlq1jtnhas8fpfhgi4db30iuhk49q0', 'user:hidden', NULL, 0, MOMENT-16, MOMENT-16, MOMENT+86399984, '{"hidden":true,"retentionMs":3600000,"attempt":1,"rerunnable":true,"promoted":true,"asked":1,"open":[1]}', NULL),
('06hcvirm0a7k5c9glfqk0nsg5r4sjmf3g1d0', 'compat', 'user:keyed', 'end', '39cf88fa7d441ba6152c3aa8dad0df98210a3e7f', 'completed', 2, NULL, NULL, NULL, 0, MOMENT-13, MOMENT-12, MOMENT+86399988, '{"key":"f3d6f0d55b053fdeb0116c2eaffd74e9","retentionMs":86400000,"attempt":1}', convert_to('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}', 'UTF8')),
('06hcvirm0nvuqml6ltu5rtcp9e8micclsd0g', 'compat', 'user:completed', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-11, MOMENT-10, MOMENT+86399990, '{"retentionMs":86400000,"attempt":1}', convert_to('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}', 'UTF8')),
('06hcvirm0uqjaqme4ogeb53ct4174m49tmkg', 'compat', 'user:tool-error', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-9, MOMENT-7, MOMENT+86399993, '{"retentionMs":86400000,"attempt":1,"toolError":true}', convert_to('{"resultType":"complete","content":[{"type":"text","text":"ended before"}],"isError":true}', 'UTF8')),
('06hcvirm18n0h84ch4jpo0n2pp3egi956pj0', 'compat', 'user:failed', 'end', NULL, 'failed', 2, NULL, NULL, NULL, 0, MOMENT-5, MOMENT-5, MOMENT+86399995, '{"message":"failed before","retentionMs":86400000,"attempt":1}', convert_to('{"code":4242,"message":"failed before"}', 'UTF8')),
('06hcvirm1jfdlvs49nli21imfgsvfjugr480', 'compat', 'user:cancelled', 'work', NULL, 'cancelled', 3, NULL, NULL, NULL, 0, MOMENT-4, MOMENT-2, MOMENT+86399998, '{"message":"Cancelled by its owner.","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL);

INSERT INTO mcp_tasks_parts (task_id, name, data) VALUES
('06hcvirlqibjei7coipcja04b74s7icb9710', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":1}', 'UTF8')),
('06hcvirlrpd24g34ap98du9hgh1onoike44g', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"path":"C:\\é''s"}', 'UTF8')),
('06hcvirlt20lnu6t8nul3v1dupsfdq7j3cag', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcvirlti1rnobgc7qkn08fmggussggl5ig', 'answer/1', convert_to('{"action":"accept","content":{"answer":"before"}}', 'UTF8')),
('06hcvirlti1rnobgc7qkn08fmggussggl5ig', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcvirlti1rnobgc7qkn08fmggussggl5ig', 'question/1', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"first","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcvirlti1rnobgc7qkn08fmggussggl5ig', 'question/2', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"second","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcvirlti1rnobgc7qkn08fmggussggl5ig', 'step/1', convert_to('{"name":"first","result":"before"}', 'UTF8')),
('06hcvirlti1rnobgc7qkn08fmggussggl5ig', 'step/2', convert_to('{"name":"second","result":"before"}', 'UTF8')),
('06hcvirlur14tgpi6c55ic8i8auiqr39t93g', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcvirlur14tgpi6c55ic8i8auiqr39t93g', 'question/1', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcvirlur14tgpi6c55ic8i8auiqr39t93g', 'state', convert_to('{"state":"YmVmb3Jl","keys":["mine"]}', 'UTF8')),
('06hcvirlvadk8ge16d8iad9sr2564nufm9og', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcvirlvl8jvnmjo12vkl075e64gcb2m0rg', 'call', convert_to('{"meta":{"progressToken":1},"value":"YmVmb3Jl","scopes":["scope"],"client":{"capabilities":{"roots":{},"elicitation":{}},"clientInfo":{"name":"old","version":"1"},"protocolVersion":"2025-11-25"}}
{"n":2}', 'UTF8')),
('06hcvirm01c7ljh64s07ufb5u5sjj645uv00', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
', 'UTF8')),
('06hcvirm01c7ljh64s07ufb5u5sjj645uv00', 'question/1', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcvirm0a7k5c9glfqk0nsg5r4sjmf3g1d0', 'call', convert_to('{"meta":{"io.github.mcptasks/idempotencyKey":"order 1","io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":3}', 'UTF8')),
('06hcvirm0nvuqml6ltu5rtcp9e8micclsd0g', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcvirm0uqjaqme4ogeb53ct4174m49tmkg', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"error"}', 'UTF8')),
('06hcvirm18n0h84ch4jpo0n2pp3egi956pj0', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"failure"}', 'UTF8')),
('06hcvirm1jfdlvs49nli21imfgsvfjugr480', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8'));

INSERT INTO mcp_tasks_nodes (id, service, tools, renewed_at, expires_at) VALUES
('06hcvirlq1jtnhas8fpfhgi4db30iuhk49q0', 'compat', '["ask","end","hand_off","interview","park","work","work_alone","work_once"]', MOMENT-62, MOMENT+1938);
