package main

import (
	"errors"
	"fmt"

	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskstore"
)

type exitCode int

const (
	exitOK          exitCode = 0
	exitFailure     exitCode = 1
	exitUsage       exitCode = 2
	exitTaskFailed  exitCode = 3
	exitNotFound    exitCode = 4
	exitUnanswered  exitCode = 5
	exitTimedOut    exitCode = 124
	exitInterrupted exitCode = 130
)

const exitHelp = `Exit codes:
    0  success
    1  the command could not do its work, or was not confirmed
    2  the command line is wrong
    3  the tool reported an error, or its task failed or was cancelled
    4  there is no such task
    5  the task still waits for an answer
  124  --timeout has passed
  130  interrupted`

// An exitError chooses its own exit code.
type exitError struct {
	code exitCode
	error
}

func usagef(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

func exitCodeOf(err error) exitCode {
	if chosen, ok := errors.AsType[exitError](err); ok {
		return chosen.code
	}
	switch {
	case errors.Is(err, taskclient.ErrFailed), errors.Is(err, taskclient.ErrCancelled):
		return exitTaskFailed
	case errors.Is(err, taskclient.ErrNotFound), errors.Is(err, taskclient.ErrExpired), errors.Is(err, taskstore.ErrNotFound):
		return exitNotFound
	case errors.Is(err, taskclient.ErrUnanswered):
		return exitUnanswered
	}
	return exitFailure
}
