package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A legacyClient speaks 2025-11-25, in a session with one node. After any failure it
// opens a session with the next.
type legacyClient struct {
	*client
	place   int // chooses the node; see fleet.PlaceHeader
	session string
	lastID  int
}

func (c *legacyClient) start(ctx context.Context) (string, error) {
	params := c.callParams()
	params["task"] = object{}
	result, err := c.request(ctx, wire.MethodCallTool, params)
	return result.Get("task.taskId").Str, err
}

// cancel uses a session of its own, since follow may be using the first.
func (c *legacyClient) cancel(ctx context.Context) error {
	second := &legacyClient{client: c.client, place: rand.IntN(places)}
	defer second.close(ctx)
	_, err := second.request(ctx, wire.MethodCancel, object{"taskId": c.id})
	if refused, ok := errors.AsType[refusal](err); ok && strings.Contains(string(refused), "already finished") {
		return nil
	}
	return err
}

func (c *legacyClient) follow(ctx context.Context, listen bool) error {
	params := object{"taskId": c.id}
	if !listen {
		err := poll(ctx, func() (bool, error) {
			task, err := c.request(ctx, wire.MethodGet, params)
			return task.Get("status").Str != string(taskstore.Working), err
		})
		if err != nil {
			return err
		}
	}
	result, resultErr := c.request(ctx, wire.MethodResult, params)
	if resultErr == nil {
		c.log.Endings = append(c.log.Endings, endingOf(taskstore.Completed, result, ""))
		return nil
	}
	// The error is the task's own, or else a fault's.
	task, err := c.request(ctx, wire.MethodGet, params)
	if status := taskstore.Status(task.Get("status").Str); status == taskstore.Failed || status == taskstore.Cancelled {
		c.log.Endings = append(c.log.Endings, ending{status, task.Get("statusMessage").Str})
		return nil
	}
	return errors.Join(resultErr, err)
}

func (c *legacyClient) request(ctx context.Context, method string, params object) (result gjson.Result, err error) {
	if c.session == "" {
		err = c.open(ctx)
	}
	if err == nil {
		result, err = c.exchange(ctx, method, params)
	}
	if err != nil {
		c.close(ctx)
		c.place++
	}
	return result, err
}

func (c *legacyClient) open(ctx context.Context) error {
	_, err := c.exchange(ctx, wire.MethodInitialize, object{
		"protocolVersion": wire.LegacyVersion, "capabilities": object{"elicitation": object{}}, "clientInfo": object{"name": service, "version": "0"},
	})
	if err != nil {
		return err
	}
	return c.tell(ctx, object{"method": "notifications/initialized"})
}

// exchange sends a request, and answers the questions that come before its response.
func (c *legacyClient) exchange(ctx context.Context, method string, params object) (gjson.Result, error) {
	c.lastID++
	resp, err := c.post(ctx, object{"id": c.lastID, "method": method, "params": params})
	if err != nil {
		return gjson.Result{}, err
	}
	defer resp.Body.Close()
	if method == wire.MethodInitialize {
		c.session = resp.Header.Get(wire.HeaderSession)
	}
	for stream := testrig.NewStream(resp); ; {
		m, err := stream.Next()
		if err != nil || !m.Get("method").Exists() {
			_, _ = io.Copy(io.Discard, resp.Body) // frees the connection
			return resultOf(m, err)
		}
		if m.Get("method").Str != wire.MethodElicit {
			continue
		}
		answer, err := c.reply(ctx, m.Get("params.message").Str)
		if err = errors.Join(err, c.tell(ctx, object{"id": json.RawMessage(m.Get("id").Raw), "result": answer})); err != nil {
			return gjson.Result{}, err
		}
	}
}

// tell sends a message that has no response.
func (c *legacyClient) tell(ctx context.Context, message object) error {
	resp, err := c.post(ctx, message)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusAccepted {
		return fmt.Errorf("the server answered %s", resp.Status)
	}
	return nil
}

func (c *legacyClient) post(ctx context.Context, message object) (*http.Response, error) {
	message["jsonrpc"] = "2.0"
	header := c.header()
	if method, ok := message["method"].(string); ok {
		header.Set(wire.HeaderMethod, method) // lossyHandler goes by it
	}
	return c.owner.Post(ctx, header, []byte(encode(message)))
}

func (c *legacyClient) header() http.Header {
	header := http.Header{wire.HeaderVersion: {wire.LegacyVersion}, fleet.PlaceHeader: {strconv.Itoa(c.place)}}
	if c.session != "" {
		header.Set(wire.HeaderSession, c.session)
	}
	return header
}

// close ends the session, if its node is still there.
func (c *legacyClient) close(ctx context.Context) {
	if c.session == "" {
		return
	}
	defer func() { c.session = "" }()
	req, err := http.NewRequestWithContext(ctx, http.MethodDelete, c.owner.URL, nil)
	if err != nil {
		panic(err) // the URL is this program's own
	}
	req.Header = c.header()
	req.Header.Set("Authorization", "Bearer "+c.owner.Token)
	if resp, err := keptAlive.Do(req); err == nil {
		resp.Body.Close()
	}
}
