// Any snippet may use these names without declaring them.
package given

var ctx context.Context
var err error
var url string
var t *testing.T

var db *gorm.DB
var store *gormstore.Store
var tasks *taskserver.Runtime
var server *mcp.Server
var mux *http.ServeMux
var req *mcp.CallToolRequest

var session *taskclient.Session
var params *mcp.CallToolParams

func getServer(*http.Request) *mcp.Server
func text(string) *mcp.CallToolResult

// The tool that the pages use as their example.

type release struct{ Service string }

func deploy(context.Context, *mcp.CallToolRequest, release) (*mcp.CallToolResult, any, error)
func build(ctx context.Context, service, key string) (string, error)
func rollOut(context.Context, string) error
func withToken(context.Context, string) context.Context
