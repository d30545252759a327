package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// scriptedModel asks for a deployment, and then repeats the tool's result.
func scriptedModel(t *testing.T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Messages []struct{ Role, Content string }
			Tools    []struct{ Function struct{ Name string } }
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil || len(request.Tools) != 1 {
			t.Errorf("the model got %+v, %v", request, err)
			return
		}
		if system := request.Messages[0].Content; !strings.Contains(system, "> Deploy one service at a time.") {
			t.Errorf("the system prompt lacks the server's instructions: %q", system)
		}
		reply := fmt.Sprintf(`"tool_calls":[{"id":"1","type":"function","function":{"name":%q,"arguments":"{\"service\":\"shop\"}"}}]`, request.Tools[0].Function.Name)
		if last := request.Messages[len(request.Messages)-1]; last.Role == "tool" {
			reply = fmt.Sprintf(`"content":"\u001b[2JThe tool said: %s"`, last.Content)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"choices":[{"message":{"role":"assistant",%s}}]}`, reply)
	}
}

func TestAgent(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "test")
	model := httptest.NewServer(scriptedModel(t))
	t.Cleanup(model.Close)
	const approval = `Run demo_deploy with {"service":"shop"}? [y/N]`
	for name, c := range map[string]struct {
		typed string
		want  []string
	}{
		"approved":  {"Y\r\nmars\neu\n", []string{approval, "  demo_deploy: ", "Where should shop run?", "does not fit", "The tool said: shop is live in eu"}},
		"no region": {"yes\n\n", []string{approval, "region (one of [eu us]):", "The tool said: Error: the user chose no region"}},
		"declined":  {"", []string{approval, "The tool said: Error: not approved"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var out strings.Builder
			if err := run(ctx, []string{"-base-url", model.URL, "-model", "m", "Deploy the shop"}, strings.NewReader(c.typed), &out); err != nil {
				t.Fatal(err)
			}
			for _, want := range c.want {
				if !strings.Contains(out.String(), want) {
					t.Errorf("the output lacks %q:\n%s", want, &out)
				}
			}
			if strings.Contains(out.String(), "\x1b") {
				t.Error("an escape reached the terminal")
			}
		})
	}
}
