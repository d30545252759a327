package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/mcptasks/mcptasks/taskserver"
)

// A ciClient calls the build service. Each request is safe to repeat, since the caller names the build.
type ciClient struct {
	client *http.Client
	url    string
}

type buildState string

const (
	running buildState = "running"
	passed  buildState = "passed"
	stopped buildState = "stopped"
)

type buildStatus struct {
	State buildState `json:"state"`
	Log   []string   `json:"log"`
}

func (c ciClient) submit(ctx context.Context, id, version string) error {
	return c.do(ctx, http.MethodPut, id+"?version="+url.QueryEscape(version), nil)
}

// status returns the build's state, and its log from line number after+1.
func (c ciClient) status(ctx context.Context, id string, after int) (status buildStatus, err error) {
	err = c.do(ctx, http.MethodGet, fmt.Sprint(id, "?after=", after), &status)
	return status, err
}

func (c ciClient) publish(ctx context.Context, id string) (address string, err error) {
	err = c.do(ctx, http.MethodPut, id+"/publication", &address)
	return address, err
}

// stop succeeds for a build that has ended or was never submitted.
func (c ciClient) stop(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, id, nil)
}

func (c ciClient) do(ctx context.Context, method, path string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, c.url+"/builds/"+path, nil)
	if err != nil {
		return taskserver.Final(err)
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status >= 500 || status == http.StatusTooManyRequests:
		return fmt.Errorf("the build service answered %s", resp.Status)
	case status >= 300: // another try would be refused too
		return taskserver.Final(fmt.Errorf("the build service refused: %s", resp.Status))
	case reply != nil:
		return json.NewDecoder(resp.Body).Decode(reply)
	}
	return nil
}
