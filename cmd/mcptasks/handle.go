package main

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/taskclient"
)

const handleHelp = `A handle is what 'call --detach' prints: the server's URL, '#' and the task's ID.
Or name the server, and give the ID alone.`

// withoutSecrets returns server in a form that may be printed.
func withoutSecrets(server *url.URL) *url.URL {
	public := *server
	public.User = nil
	query := public.Query()
	for name := range query {
		if secretParameter.MatchString(name) {
			query.Del(name)
			public.RawQuery = query.Encode()
		}
	}
	return &public
}

// handle joins a server and a task ID, as URL#ID. It is readable so that whoever is given one
// can see where their token will go. For a server with no URL to show, it is the ID alone.
func (t *target) handle(taskID string) string {
	if t.url == nil || t.template != "" {
		return formatID(taskID)
	}
	handle := withoutSecrets(t.url)
	handle.Fragment = taskID
	return handle.String()
}

var ordinaryID = regexp.MustCompile(`^\w[\w.-]*$`)

// formatID writes an ID that could be taken for a flag, or would not survive a terminal,
// as a handle with no URL.
func formatID(taskID string) string {
	if ordinaryID.MatchString(taskID) {
		return taskID
	}
	return (&url.URL{Fragment: taskID}).String()
}

var errNoTask = usagef("name one task: a handle is the server's URL, '#' and the task's ID")

// task returns the task that a command line names: by a handle, or by a server and an ID.
func (f *clientFlags) task(cmd *cobra.Command, args []string) (*target, taskclient.Handle, error) {
	var none taskclient.Handle
	own, command := splitCommand(cmd, args)
	named := command != nil || f.config+f.server != ""
	if len(own) == 0 || len(own) > 2 || !named && !startsWithHTTP.MatchString(own[0]) {
		return nil, none, errNoTask
	}
	t, rest, err := f.target(cmd, args)
	if err != nil {
		return nil, none, err
	}
	var id string
	switch len(rest) {
	case 0:
		id = t.url.Fragment
	case 1:
		id = strings.TrimSpace(rest[0])
		if handle, err := url.Parse(id); err == nil && handle.Fragment != "" {
			id = handle.Fragment
		}
	}
	if id == "" {
		return nil, none, errNoTask
	}
	if t.url != nil {
		t.url.Fragment, t.url.RawFragment = "", ""
	}
	return t, taskclient.Handle{TaskID: id}, nil
}
