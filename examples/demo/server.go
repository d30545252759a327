package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

type serverConfig struct {
	Database string
	Users    map[string]string // by bearer token
}

// serve reads a serverConfig from standard input and prints its URL. It ends when
// that input closes, so it never outlives the demo.
func serve() error {
	var config serverConfig
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	ctx := context.Background()
	db, err := gorm.Open(sqlite.Open(config.Database), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return err
	}
	if err := migrations.Up(ctx, db, nil); err != nil {
		return err
	}
	store, err := gormstore.New(db, nil)
	if err != nil {
		return err
	}
	tasks := taskserver.New("demo", store, nil)
	server := mcp.NewServer(&mcp.Implementation{Name: "demo", Version: "1.0.0"}, nil)
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "deploy"}, deploy, nil)
	if err := tasks.Start(ctx); err != nil {
		return err
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		listener.Close()
	}()
	fmt.Printf("http://%s\n", listener.Addr())
	handler := tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil)
	return http.Serve(listener, auth.RequireBearerToken(config.verify, nil)(handler))
}

func (c serverConfig) verify(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	user, known := c.Users[token]
	if !known {
		return nil, auth.ErrInvalidToken
	}
	return &auth.TokenInfo{UserID: user, Expiration: time.Now().Add(time.Hour)}, nil
}

type deployment struct {
	Release string `json:"release"`
}

// deploy returns its question, and is called again with the answer.
func deploy(ctx context.Context, req *mcp.CallToolRequest, in deployment) (*mcp.CallToolResult, any, error) {
	answer, answered := req.Params.InputResponses["approval"].(*mcp.ElicitResult)
	if !answered {
		form := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{"approve": {Type: "boolean"}}}
		question := &mcp.ElicitParams{Message: "Deploy " + in.Release + "?", RequestedSchema: form}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"approval": question}}, nil, nil
	}
	outcome := "Not approved."
	if answer.Action == "accept" && answer.Content["approve"] == true {
		outcome = fmt.Sprintf("Deployed %s, approved by %s.", in.Release, taskserver.CallerFrom(ctx).UserID)
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: outcome}}}, nil, nil
}
