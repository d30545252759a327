package wire

import (
	"encoding/json"
	"testing"
	"time"
)

func TestPollIntervalIsClamped(t *testing.T) {
	for fields, want := range map[string]time.Duration{
		`"pollIntervalMs":0`:     50 * time.Millisecond,
		`"pollIntervalMs":-5`:    50 * time.Millisecond,
		`"pollIntervalMs":9e18`:  30 * time.Second,
		`"pollIntervalMs":1e308`: 30 * time.Second,
		`"pollIntervalMs":null`:  time.Second,
		`"pollIntervalMs":250`:   250 * time.Millisecond,
		`"pollInterval":5000`:    5 * time.Second,
	} {
		var task ReceivedTask
		if err := json.Unmarshal([]byte("{"+fields+"}"), &task); err != nil {
			t.Fatal(err)
		}
		if got := task.PollInterval(); got != want {
			t.Errorf("%s: got %v, want %v", fields, got, want)
		}
	}
}

func TestOrdinaryResultIsNotATask(t *testing.T) {
	for _, result := range []string{
		`{"content":[{"type":"text","text":"task"}]}`,
		`{"content":[],"structuredContent":{"resultType":"task","task":{"taskId":"x"}}}`,
		`{"content":[],"task":"sweep"}`,
		`"task"`,
	} {
		if task := CreatedTask(json.RawMessage(result)); task != nil {
			t.Errorf("%s read as the task %s", result, task)
		}
	}
}
