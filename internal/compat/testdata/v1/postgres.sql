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
('06hcv49339cl5pcvhckbpk8g6gnjmj9dd2p0', 'compat', 'user:running', 'work_alone', NULL, 'working', 2, '06hcv4931rnt1ia1uu2ml5h2uad0m5jituvg', 'user:running', NULL, 0, MOMENT-324, MOMENT-305, MOMENT+604799676, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL),
('06hcv4937ucbv6jroqaviddjrn5gshpskmgg', 'compat', 'user:queued', 'work_alone', NULL, 'working', 1, NULL, 'user:queued', 'work_alone', MOMENT-288, MOMENT-288, MOMENT-288, MOMENT+604799712, '{"retentionMs":86400000,"rerunnable":true}', NULL),
('06hcv4939fa5rsemtq1oun1cbllktmv4nl2g', 'compat', 'user:running-once', 'work_once', NULL, 'working', 2, '06hcv4931rnt1ia1uu2ml5h2uad0m5jituvg', 'user:running-once', NULL, 0, MOMENT-276, MOMENT-268, MOMENT+604799724, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1}', NULL),
('06hcv493bae3q7of7ollrl4de8ke06rl10gg', 'compat', 'user:blocked', 'interview', NULL, 'input_required', 6, '06hcv4931rnt1ia1uu2ml5h2uad0m5jituvg', 'user:blocked', NULL, 0, MOMENT-257, MOMENT-206, MOMENT+604799743, '{"retentionMs":86400000,"attempt":1,"rerunnable":true,"asked":2,"open":[2],"steps":2}', NULL),
('06hcv493js02pp9oop62dda3ra8u63ms2p2g', 'compat', 'user:parked', 'park', NULL, 'input_required', 2, NULL, 'user:parked', NULL, 0, MOMENT-192, MOMENT-186, MOMENT+604799808, '{"retentionMs":86400000,"attempt":1,"parked":true,"asked":1,"open":[1],"rounds":1,"roundStart":1}', NULL),
('06hcv493mct2vprvhjosjnuaigahco85geh0', 'compat', 'user:handed-off', 'hand_off', NULL, 'working', 3, NULL, 'user:handed-off', NULL, 0, MOMENT-173, MOMENT-154, MOMENT+604799827, '{"retentionMs":86400000,"attempt":1,"handedOff":true}', NULL),
('06hcv493pvnsqh9qs6ekgn3jgl1c3mgurlqg', 'compat', 'user:legacy', 'work', NULL, 'working', 2, '06hcv4931rnt1ia1uu2ml5h2uad0m5jituvg', 'user:legacy', NULL, 0, MOMENT-141, MOMENT-131, MOMENT+604799859, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":7200000,"attempt":1,"rerunnable":true}', NULL),
('06hcv493u4nrla8bbgcv7peh9b96qeji1oig', 'compat', 'user:hidden', 'ask', NULL, 'input_required', 2, '06hcv4931rnt1ia1uu2ml5h2uad0m5jituvg', 'user:hidden', NULL, 0, MOMENT-110, MOMENT-98, MOMENT+604799890, '{"hidden":true,"retentionMs":3600000,"attempt":1,"rerunnable":true,"promoted":true,"asked":1,"open":[1]}', NULL),
('06hcv4940bcue3ipdtdhll13s629r8v27d5g', 'compat', 'user:keyed', 'end', '39cf88fa7d441ba6152c3aa8dad0df98210a3e7f', 'completed', 2, NULL, NULL, NULL, 0, MOMENT-90, MOMENT-85, MOMENT+86399915, '{"key":"f3d6f0d55b053fdeb0116c2eaffd74e9","retentionMs":86400000,"attempt":1}', convert_to('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}', 'UTF8')),
('06hcv4942ftmu2nfrkes4a0brkg453vpsf70', 'compat', 'user:completed', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-76, MOMENT-66, MOMENT+86399934, '{"retentionMs":86400000,"attempt":1}', convert_to('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}', 'UTF8')),
('06hcv4944fmtvd9j32houoboh1e087k2hns0', 'compat', 'user:tool-error', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-61, MOMENT-55, MOMENT+86399945, '{"retentionMs":86400000,"attempt":1,"toolError":true}', convert_to('{"resultType":"complete","content":[{"type":"text","text":"ended before"}],"isError":true}', 'UTF8')),
('06hcv4946rehbpqrth6kq7amsnavrciecbbg', 'compat', 'user:failed', 'end', NULL, 'failed', 2, NULL, NULL, NULL, 0, MOMENT-42, MOMENT-35, MOMENT+86399965, '{"message":"failed before","retentionMs":86400000,"attempt":1}', convert_to('{"code":4242,"message":"failed before"}', 'UTF8')),
('06hcv4948dbhqthk9o94s2rsa3stkc1g2j6g', 'compat', 'user:cancelled', 'work', NULL, 'cancelled', 3, NULL, NULL, NULL, 0, MOMENT-29, MOMENT-13, MOMENT+86399987, '{"message":"Cancelled by its owner.","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL);

INSERT INTO mcp_tasks_parts (task_id, name, data) VALUES
('06hcv49339cl5pcvhckbpk8g6gnjmj9dd2p0', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":1}', 'UTF8')),
('06hcv4937ucbv6jroqaviddjrn5gshpskmgg', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"path":"C:\\é''s"}', 'UTF8')),
('06hcv4939fa5rsemtq1oun1cbllktmv4nl2g', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcv493bae3q7of7ollrl4de8ke06rl10gg', 'answer/1', convert_to('{"action":"accept","content":{"answer":"before"}}', 'UTF8')),
('06hcv493bae3q7of7ollrl4de8ke06rl10gg', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcv493bae3q7of7ollrl4de8ke06rl10gg', 'question/1', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"first","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcv493bae3q7of7ollrl4de8ke06rl10gg', 'question/2', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"second","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcv493bae3q7of7ollrl4de8ke06rl10gg', 'step/1', convert_to('{"name":"first","result":"before"}', 'UTF8')),
('06hcv493bae3q7of7ollrl4de8ke06rl10gg', 'step/2', convert_to('{"name":"second","result":"before"}', 'UTF8')),
('06hcv493js02pp9oop62dda3ra8u63ms2p2g', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcv493js02pp9oop62dda3ra8u63ms2p2g', 'question/1', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcv493js02pp9oop62dda3ra8u63ms2p2g', 'state', convert_to('{"state":"YmVmb3Jl","keys":["mine"]}', 'UTF8')),
('06hcv493mct2vprvhjosjnuaigahco85geh0', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcv493pvnsqh9qs6ekgn3jgl1c3mgurlqg', 'call', convert_to('{"meta":{"progressToken":1},"value":"YmVmb3Jl","scopes":["scope"],"client":{"capabilities":{"roots":{},"elicitation":{}},"clientInfo":{"name":"old","version":"1"},"protocolVersion":"2025-11-25"}}
{"n":2}', 'UTF8')),
('06hcv493u4nrla8bbgcv7peh9b96qeji1oig', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
', 'UTF8')),
('06hcv493u4nrla8bbgcv7peh9b96qeji1oig', 'question/1', convert_to('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}', 'UTF8')),
('06hcv4940bcue3ipdtdhll13s629r8v27d5g', 'call', convert_to('{"meta":{"io.github.mcptasks/idempotencyKey":"order 1","io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":3}', 'UTF8')),
('06hcv4942ftmu2nfrkes4a0brkg453vpsf70', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8')),
('06hcv4944fmtvd9j32houoboh1e087k2hns0', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"error"}', 'UTF8')),
('06hcv4946rehbpqrth6kq7amsnavrciecbbg', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"failure"}', 'UTF8')),
('06hcv4948dbhqthk9o94s2rsa3stkc1g2j6g', 'call', convert_to('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}', 'UTF8'));

INSERT INTO mcp_tasks_nodes (id, service, tools, renewed_at, expires_at) VALUES
('06hcv4931rnt1ia1uu2ml5h2uad0m5jituvg', 'compat', '["ask","end","hand_off","interview","park","work","work_alone","work_once"]', MOMENT-336, MOMENT+1664);
