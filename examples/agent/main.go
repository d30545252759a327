// Agent runs a tool loop against any OpenAI-compatible address. It asks before a
// destructive call, puts the tools' questions to you, and shows their progress.
//
//	export OPENAI_API_KEY=...
//	go run . -base-url http://localhost:11434/v1 -model MODEL "Deploy the shop"
//
// It has a small task server of its own. Use -config for other servers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/openaitools"
)

const maxTurns = 20

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdin, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "agent:", printable(err.Error()))
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, in io.Reader, out io.Writer) error {
	flags := flag.NewFlagSet("agent", flag.ExitOnError)
	baseURL := flags.String("base-url", os.Getenv("OPENAI_BASE_URL"), "the API's `address`, such as https://api.openai.com/v1")
	model := flags.String("model", "", "the model's `name`")
	config := flags.String("config", "", "an mcpServers JSON `file`, in place of the built-in server")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *baseURL == "" || *model == "" || flags.NArg() == 0 {
		return errors.New(`usage: agent -base-url URL -model NAME [-config FILE] "what to do"`)
	}

	var (
		servers map[string]agenttools.Server
		err     error
	)
	if *config != "" {
		servers, err = agenttools.LoadConfig(*config, nil)
	} else {
		demo := newDemo()
		defer demo.stop()
		servers, err = demo.start(ctx)
	}
	if err != nil {
		return err
	}

	person := newTerminal(in, out)
	registry := agenttools.NewRegistry(&agenttools.RegistryOptions{
		OnFailure: func(err *agenttools.ServerError) { person.say("Going on without %v", err) },
	})
	defer registry.Close()
	for name, server := range servers {
		registry.Add(name, server, &agenttools.Options{
			Prefix:         name + "_",
			Approval:       agenttools.Approval{Destructive: true, Ask: person.approve},
			Client:         &mcp.ClientOptions{ElicitationHandler: person.answer},
			OnProgress:     person.showProgress,
			MaxResultBytes: 1 << 20,
		})
	}

	client := openai.NewClient(option.WithBaseURL(*baseURL))
	answer, err := converse(ctx, client, *model, registry, strings.Join(flags.Args(), " "))
	if err == nil {
		person.say("%s", answer)
	}
	return err
}

// converse calls the model, and the tools it asks for, until it has an answer.
func converse(ctx context.Context, client openai.Client, model string, registry *agenttools.Registry, request string) (string, error) {
	messages := []openai.ChatCompletionMessageParamUnion{{}, openai.UserMessage(request)} // each turn fills in the first
	for range maxTurns {
		tools, err := registry.Tools(ctx)
		if err != nil {
			return "", err
		}
		prompt, err := registry.Prompt(ctx)
		if err != nil {
			return "", err
		}
		messages[0] = openai.SystemMessage("Use the tools to do what the user asks.\n\n" + prompt)

		completion, err := client.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{Model: model, Messages: messages, Tools: openaitools.ChatTools(tools)})
		if err != nil {
			return "", err
		}
		if len(completion.Choices) == 0 {
			return "", errors.New("the model sent no reply; check -base-url")
		}
		reply := completion.Choices[0].Message
		if len(reply.ToolCalls) == 0 {
			return reply.Content, nil
		}
		results, err := openaitools.CallChat(ctx, tools, reply.ToolCalls)
		if err != nil {
			return "", err
		}
		messages = append(append(messages, reply.ToParam()), results...)
	}
	return "", fmt.Errorf("the model had no answer after %d turns", maxTurns)
}
