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
('06hcv48fbn1veqgj63u7h8rl7e2fpvckfgjg', 'compat', 'user:running', 'work_alone', NULL, 'working', 2, '06hcv48fb4877vd9ei3vodsiabuusev25ui0', 'user:running', NULL, 0, MOMENT-343, MOMENT-332, MOMENT+604799657, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL),
('06hcv48ff112sajong3tuf767hkr1u1gh6hg', 'compat', 'user:queued', 'work_alone', NULL, 'working', 1, NULL, 'user:queued', 'work_alone', MOMENT-316, MOMENT-316, MOMENT-316, MOMENT+604799684, '{"retentionMs":86400000,"rerunnable":true}', NULL),
('06hcv48fgst3gliqejf9a27o8r6s58dub270', 'compat', 'user:running-once', 'work_once', NULL, 'working', 2, '06hcv48fb4877vd9ei3vodsiabuusev25ui0', 'user:running-once', NULL, 0, MOMENT-294, MOMENT-284, MOMENT+604799706, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":86400000,"attempt":1}', NULL),
('06hcv48fkgvftku20veigd5mtpdr521rah30', 'compat', 'user:blocked', 'interview', NULL, 'input_required', 6, '06hcv48fb4877vd9ei3vodsiabuusev25ui0', 'user:blocked', NULL, 0, MOMENT-272, MOMENT-191, MOMENT+604799728, '{"retentionMs":86400000,"attempt":1,"rerunnable":true,"asked":2,"open":[2],"steps":2}', NULL),
('06hcv48fvu99j9unmguapl9j98cd8nvldvn0', 'compat', 'user:parked', 'park', NULL, 'input_required', 2, NULL, 'user:parked', NULL, 0, MOMENT-181, MOMENT-173, MOMENT+604799819, '{"retentionMs":86400000,"attempt":1,"parked":true,"asked":1,"open":[1],"rounds":1,"roundStart":1}', NULL),
('06hcv48g357tun8t339qb6mu1kocp8na78cg', 'compat', 'user:handed-off', 'hand_off', NULL, 'working', 3, NULL, 'user:handed-off', NULL, 0, MOMENT-154, MOMENT-140, MOMENT+604799846, '{"retentionMs":86400000,"attempt":1,"handedOff":true}', NULL),
('06hcv48g6gplt5c3gv7vhuhh6qod2kuj7rjg', 'compat', 'user:legacy', 'work', NULL, 'working', 2, '06hcv48fb4877vd9ei3vodsiabuusev25ui0', 'user:legacy', NULL, 0, MOMENT-128, MOMENT-121, MOMENT+604799872, '{"message":"It''s \"under way\" ✓","progress":1.5,"total":4,"retentionMs":7200000,"attempt":1,"rerunnable":true}', NULL),
('06hcv48g89t7o54jbsnsgksvfej0tm4lu5fg', 'compat', 'user:hidden', 'ask', NULL, 'input_required', 2, '06hcv48fb4877vd9ei3vodsiabuusev25ui0', 'user:hidden', NULL, 0, MOMENT-114, MOMENT-110, MOMENT+604799886, '{"hidden":true,"retentionMs":3600000,"attempt":1,"rerunnable":true,"promoted":true,"asked":1,"open":[1]}', NULL),
('06hcv48ga8rdhu07acbdo76ie0lgpvfuh040', 'compat', 'user:keyed', 'end', '39cf88fa7d441ba6152c3aa8dad0df98210a3e7f', 'completed', 2, NULL, NULL, NULL, 0, MOMENT-91, MOMENT-83, MOMENT+86399917, '{"key":"f3d6f0d55b053fdeb0116c2eaffd74e9","retentionMs":86400000,"attempt":1}', CAST('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}' AS BLOB)),
('06hcv48gdkcm1t49nene5d3ic687cq0nm7e0', 'compat', 'user:completed', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-70, MOMENT-67, MOMENT+86399933, '{"retentionMs":86400000,"attempt":1}', CAST('{"resultType":"complete","content":[{"type":"text","text":"ended before"}]}' AS BLOB)),
('06hcv48gfe4b3jm878si17e586thl2imqq20', 'compat', 'user:tool-error', 'end', NULL, 'completed', 2, NULL, NULL, NULL, 0, MOMENT-57, MOMENT-54, MOMENT+86399946, '{"retentionMs":86400000,"attempt":1,"toolError":true}', CAST('{"resultType":"complete","content":[{"type":"text","text":"ended before"}],"isError":true}' AS BLOB)),
('06hcv48ght5iuetl80khald3a9dj5r4bq8jg', 'compat', 'user:failed', 'end', NULL, 'failed', 2, NULL, NULL, NULL, 0, MOMENT-37, MOMENT-34, MOMENT+86399966, '{"message":"failed before","retentionMs":86400000,"attempt":1}', CAST('{"code":4242,"message":"failed before"}' AS BLOB)),
('06hcv48gka2jgu5hf1cmnrsv8ceset814rb0', 'compat', 'user:cancelled', 'work', NULL, 'cancelled', 2, NULL, NULL, NULL, 0, MOMENT-17, MOMENT-14, MOMENT+86399986, '{"message":"Cancelled by its owner.","retentionMs":86400000,"attempt":1,"rerunnable":true}', NULL);

INSERT INTO mcp_tasks_parts (task_id, name, data) VALUES
('06hcv48fbn1veqgj63u7h8rl7e2fpvckfgjg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":1}' AS BLOB)),
('06hcv48ff112sajong3tuf767hkr1u1gh6hg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"path":"C:\\é''s"}' AS BLOB)),
('06hcv48fgst3gliqejf9a27o8r6s58dub270', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcv48fkgvftku20veigd5mtpdr521rah30', 'answer/1', CAST('{"action":"accept","content":{"answer":"before"}}' AS BLOB)),
('06hcv48fkgvftku20veigd5mtpdr521rah30', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcv48fkgvftku20veigd5mtpdr521rah30', 'question/1', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"first","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcv48fkgvftku20veigd5mtpdr521rah30', 'question/2', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"second","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcv48fkgvftku20veigd5mtpdr521rah30', 'step/1', CAST('{"name":"first","result":"before"}' AS BLOB)),
('06hcv48fkgvftku20veigd5mtpdr521rah30', 'step/2', CAST('{"name":"second","result":"before"}' AS BLOB)),
('06hcv48fvu99j9unmguapl9j98cd8nvldvn0', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcv48fvu99j9unmguapl9j98cd8nvldvn0', 'question/1', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcv48fvu99j9unmguapl9j98cd8nvldvn0', 'state', CAST('{"state":"YmVmb3Jl","keys":["mine"]}' AS BLOB)),
('06hcv48g357tun8t339qb6mu1kocp8na78cg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcv48g6gplt5c3gv7vhuhh6qod2kuj7rjg', 'call', CAST('{"meta":{"progressToken":1},"value":"YmVmb3Jl","scopes":["scope"],"client":{"capabilities":{"roots":{},"elicitation":{}},"clientInfo":{"name":"old","version":"1"},"protocolVersion":"2025-11-25"}}
{"n":2}' AS BLOB)),
('06hcv48g89t7o54jbsnsgksvfej0tm4lu5fg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
' AS BLOB)),
('06hcv48g89t7o54jbsnsgksvfej0tm4lu5fg', 'question/1', CAST('{"method":"elicitation/create","params":{"mode":"form","message":"only","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}' AS BLOB)),
('06hcv48ga8rdhu07acbdo76ie0lgpvfuh040', 'call', CAST('{"meta":{"io.github.mcptasks/idempotencyKey":"order 1","io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{"n":3}' AS BLOB)),
('06hcv48gdkcm1t49nene5d3ic687cq0nm7e0', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB)),
('06hcv48gfe4b3jm878si17e586thl2imqq20', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"error"}' AS BLOB)),
('06hcv48ght5iuetl80khald3a9dj5r4bq8jg', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28","progressToken":1},"value":"YmVmb3Jl","scopes":["scope"]}
{"how":"failure"}' AS BLOB)),
('06hcv48gka2jgu5hf1cmnrsv8ceset814rb0', 'call', CAST('{"meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}},"roots":{},"sampling":{}},"io.modelcontextprotocol/protocolVersion":"2026-07-28"},"value":"YmVmb3Jl","scopes":["scope"]}
{}' AS BLOB));

INSERT INTO mcp_tasks_nodes (id, service, tools, renewed_at, expires_at) VALUES
('06hcv48fb4877vd9ei3vodsiabuusev25ui0', 'compat', '["ask","end","hand_off","interview","park","work","work_alone","work_once"]', MOMENT-347, MOMENT+1653);
