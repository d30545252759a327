package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// onEvent cleans up and reports when a release has ended. The handler cannot do that, since it may
// not be running when its task is cancelled. After an error onEvent is called again, so all that
// it does is safe to repeat.
func (r *releaser) onEvent(ctx context.Context, e *taskserver.Event) error {
	if e.Status == taskstore.InputRequired {
		return nil // the tool asks its caller nothing
	}
	kind := "release.published"
	if e.Status != taskstore.Completed || e.Task.Result.IsError {
		kind = "release.failed"
		if e.Status == taskstore.Cancelled {
			kind = "release.cancelled"
		}
		if err := r.stopBuild(ctx, e); err != nil {
			return err
		}
	}
	var in releaseInput
	if err := json.Unmarshal(e.Arguments, &in); err != nil {
		return err
	}
	return r.webhooks.send(ctx, e.ID, kind, notice{e.Task.ID, e.Caller.UserID, in.Version})
}

// stopBuild stops the task's build, if the task got as far as naming one.
func (r *releaser) stopBuild(ctx context.Context, e *taskserver.Event) error {
	steps, err := e.Steps(ctx)
	if err != nil || steps[buildIDStep] == nil {
		return err
	}
	var id string
	if err := json.Unmarshal(steps[buildIDStep], &id); err != nil {
		return err
	}
	return r.ci.stop(ctx, id)
}

// A webhook is a message's body, in the form that Standard Webhooks suggests.
type webhook struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      notice    `json:"data"`
}

type notice struct {
	TaskID  string `json:"taskId"`
	User    string `json:"user"`
	Version string `json:"version"`
}

type webhookSender struct {
	client *http.Client
	url    string
	signer *standardwebhooks.Webhook
}

// send makes one try. id is the same for each try, and the receiver drops repeats by it.
func (w webhookSender) send(ctx context.Context, id, kind string, data notice) error {
	now := time.Now()
	body, err := json.Marshal(webhook{kind, now, data})
	if err != nil {
		return err
	}
	signature, err := w.signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, id)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	resp, err := w.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook's receiver answered %s", resp.Status)
	}
	return nil
}
