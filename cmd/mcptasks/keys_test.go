package main

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func TestKeysOpenEncryptedTasks(t *testing.T) {
	t.Parallel()
	_, address := seed.Open(t, testdb.SQLite)
	key := bytes.Repeat([]byte{0xab}, taskstore.KeySize)
	store, err := gormstore.New(testdb.SQLite.Open(t, address), &gormstore.Options{Keys: [][]byte{key}})
	must.Succeed(t, err)
	n := startNode(t, store)
	sh := shell{t: t, env: []string{envToken + "=alice", envDB + "=" + address}}
	handle := sh.json("call", "--detach", n.url, "ask", nameForm.String()).Get("handle").Str
	sh.run(exitUnanswered, "wait", handle)

	right, wrong := hex.EncodeToString(key), strings.Repeat("cd", taskstore.KeySize)
	sh.run(exitOK, "show", handle, "--payloads").prints("encrypted").hides("Who?")
	sh.run(exitOK, "show", handle, "--payloads", "--keys", wrong).prints("encrypted").hides("Who?")
	sh.run(exitOK, "show", handle, "--keys", wrong+", "+strings.ToUpper(right)+"\r\n").prints("Who?").hides("encrypted")
	sh.run(exitUsage, "show", handle, "--keys", right[1:]).says("key 1 is not 64 hexadecimal digits").hides(right[1:])
	sh.run(exitOK, "cancel", handle).prints("is cancelled")
}
