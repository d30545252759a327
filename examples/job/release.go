package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskserver"
)

// A releaser is the release tool, with the services that it calls.
type releaser struct {
	ci       ciClient
	webhooks webhookSender
	poll     time.Duration
}

type releaseInput struct {
	Version string `json:"version" jsonschema:"the version to build and publish"`
}

type releaseOutput struct {
	URL        string `json:"url"`
	ApprovedBy string `json:"approvedBy"`
}

// A decision is the value of the signal that a manager sends.
type decision struct {
	Manager  string `json:"manager"`
	Approved bool   `json:"approved"`
}

const (
	buildIDStep    = "build ID"
	managerSignal  = "manager"
	managerTimeout = 48 * time.Hour
)

var patiently = taskserver.Retry{Tries: 6, Wait: 500 * time.Millisecond}

// release runs from its top after each long wait, crash or shutdown, on any node. Whatever has
// an effect is in a step, so that is not repeated.
func (r *releaser) release(ctx context.Context, _ *mcp.CallToolRequest, in releaseInput) (_ *mcp.CallToolResult, out releaseOutput, _ error) {
	// The ID is recorded before the build is submitted, so that onEvent can stop a build even
	// if the task was cancelled while submitting it.
	id, err := taskserver.Step(ctx, buildIDStep, func(_ context.Context, key string) (string, error) { return key, nil })
	if err != nil {
		return nil, out, err
	}
	_, err = taskserver.Step(ctx, "submit", func(ctx context.Context, _ string) (struct{}, error) {
		return struct{}{}, r.ci.submit(ctx, id, in.Version)
	}, patiently)
	if err != nil {
		return nil, out, err
	}
	if err := r.followBuild(ctx, id); err != nil {
		return nil, out, err
	}
	if out.ApprovedBy, err = r.askManager(ctx, in.Version); err != nil {
		return nil, out, err
	}
	out.URL, err = taskserver.Step(ctx, "publish", func(ctx context.Context, _ string) (string, error) {
		return r.ci.publish(ctx, id)
	}, patiently)
	return nil, out, err
}

// followBuild copies the build's log to the task's output until the build ends.
func (r *releaser) followBuild(ctx context.Context, id string) error {
	type progress struct {
		State buildState
		Lines int // of the log, copied so far
	}
	for n, seen := 1, (progress{}); ; n++ {
		var err error
		seen, err = taskserver.Step(ctx, fmt.Sprint("poll ", n), func(ctx context.Context, _ string) (progress, error) {
			build, err := r.ci.status(ctx, id, seen.Lines)
			if err != nil {
				return progress{}, err
			}
			for _, line := range build.Log {
				if err := taskserver.AppendOutput(ctx, line); err != nil {
					return progress{}, taskserver.Final(err)
				}
			}
			return progress{build.State, seen.Lines + len(build.Log)}, nil
		}, patiently)
		switch {
		case err != nil || seen.State == passed:
			return err
		case seen.State != running:
			return fmt.Errorf("the build has %s", seen.State)
		}
		if err := taskserver.Sleep(ctx, fmt.Sprint("pause ", n), r.poll); err != nil {
			return err
		}
	}
}

// askManager returns who approved.
func (r *releaser) askManager(ctx context.Context, version string) (string, error) {
	taskID, err := taskserver.EnsureTask(ctx)
	if err != nil {
		return "", err
	}
	_, err = taskserver.Step(ctx, "ask a manager", func(ctx context.Context, key string) (struct{}, error) {
		return struct{}{}, r.webhooks.send(ctx, key, "release.needs_approval", notice{taskID, taskserver.CallerFrom(ctx).UserID, version})
	}, patiently)
	if err != nil {
		return "", err
	}
	if err := taskserver.AppendOutput(ctx, "waiting for a manager"); err != nil {
		return "", err
	}
	answer, err := taskserver.Await[decision](ctx, managerSignal, managerTimeout)
	switch {
	case errors.Is(err, taskserver.ErrSignalTimeout):
		return "", errors.New("no manager answered in time")
	case err != nil:
		return "", err
	case !answer.Approved:
		return "", fmt.Errorf("%s turned the release down", answer.Manager)
	}
	return answer.Manager, nil
}
