package gormstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/storetest"
)

// mysqlValues runs a SHOW statement.
func mysqlValues(t *testing.T, db *gorm.DB, show string) map[string]int {
	rows, err := db.Raw(show).Rows()
	must.Succeed(t, err)
	defer rows.Close()
	values := map[string]int{}
	for rows.Next() {
		var name, value string
		must.Succeed(t, rows.Scan(&name, &value))
		values[name], _ = strconv.Atoi(value)
	}
	must.Succeed(t, rows.Err())
	return values
}

func TestMySQLContractUnderTheHostsSettings(t *testing.T) {
	t.Parallel()
	d := testdb.MySQL
	address := d.Create(t) + "?" + url.Values{
		"charset": {"latin1"}, "clientFoundRows": {"true"}, "interpolateParams": {"true"}, "parseTime": {"true"},
		"time_zone": {"'+09:30'"}, "sql_mode": {"'ANSI,NO_BACKSLASH_ESCAPES,ONLY_FULL_GROUP_BY'"},
		"completion_type": {"1"}, "wait_timeout": {"1234"},
	}.Encode()
	db := poolOfOne(t, d.Open(t, address))
	testdb.Exec(t, db, `SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE`)
	session := func() []string {
		return testdb.Column[string](t, db, `SELECT concat_ws(' ', connection_id(), @@autocommit, @@wait_timeout, @@net_read_timeout, @@innodb_lock_wait_timeout)`)
	}
	before, store := session(), open(t, db)
	storetest.Run(t, store, &storetest.Options{Peer: open(t, d.Open(t, strings.Split(address, "?")[0]))})
	if off := time.Since(create(t, store).CreatedAt).Abs(); off > 20*time.Minute {
		t.Errorf("the store's clock is off by %v", off)
	}
	if diff := cmp.Diff(before, session()); diff != "" {
		t.Errorf("the host's session (-before +after):\n%s", diff)
	}
	if len(mysqlValues(t, db, `SHOW VARIABLES WHERE Variable_name LIKE 't%isolation' AND Value = 'SERIALIZABLE'`)) == 0 {
		t.Error("the host's isolation level is lost")
	}
}

func TestMySQLRefusesUnsafeSettings(t *testing.T) {
	t.Parallel()
	d := testdb.MySQL
	address := d.Create(t)
	open(t, d.Open(t, address))
	for _, c := range [][2]string{
		{`SET autocommit = 0`, "autocommit=1"},
		{`SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED`, "READ-UNCOMMITTED"},
		{`ALTER TABLE mcp_tasks_parts ENGINE = MyISAM`, "ENGINE = InnoDB"},
	} {
		db := poolOfOne(t, d.Open(t, address))
		testdb.Exec(t, db, c[0])
		_, err := gormstore.New(db, nil)
		wantFailure(t, err, c[1])
		testdb.Exec(t, db, `ROLLBACK`)
	}
}

func TestMariaDBOfItsOwn(t *testing.T) {
	t.Parallel()
	d, server := testdb.MySQL, testenv.OwnMariaDB(t)
	db := d.Open(t, server.URL)
	store := open(t, db)
	task := create(t, store)

	_, err := store.Update(t.Context(), mine, task.ID, taskstore.Complete{By: task.Holder(), Result: make([]byte, 16<<20+1)})
	if !errors.Is(err, taskstore.ErrLimit) || !strings.Contains(err.Error(), "max_allowed_packet") {
		t.Errorf("a result past max_allowed_packet gave %v", err)
	}

	update(t, store, task, taskstore.Complete{By: task.Holder(), Result: []byte("result")})
	must.Succeed(t, server.Restart(t.Context()))
	if got := get(t, store, task.ID).Outcome; string(got) != "result" {
		t.Errorf("after a crash the result is %q", got)
	}

	for _, flush := range []string{"1", "2"} {
		var logged strings.Builder
		testdb.Exec(t, db, `SET GLOBAL innodb_flush_log_at_trx_commit = `+flush)
		_, err = gormstore.New(db, &gormstore.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		if err != nil || strings.Contains(logged.String(), "can lose") != (flush == "2") {
			t.Errorf("flush setting %s: logged %q, %v", flush, &logged, err)
		}
	}

	testdb.Exec(t, db, `SET GLOBAL max_allowed_packet = 1048576`)
	_, err = gormstore.New(d.Open(t, server.URL), nil)
	wantFailure(t, err, "16M or more")
}

func TestMySQLWritePastOnePacket(t *testing.T) {
	t.Parallel()
	store, _ := fresh(t, testdb.MySQL)
	task := create(t, store)
	park := taskstore.Park{By: task.Holder(), State: bytes.Repeat([]byte{'s'}, 3<<20)}
	for i, mebibytes := range []int{2, 2, 2, 2, 3} {
		park.Questions = append(park.Questions, bytes.Repeat([]byte{byte(i)}, mebibytes<<20))
	}
	update(t, store, task, park)
	want := map[string][]byte{taskstore.StatePart: park.State}
	for i, question := range park.Questions {
		want[taskstore.QuestionPart(i+1)] = question
	}
	for name, data := range want {
		if got, err := store.Parts(t.Context(), task, name); !bytes.Equal(got[name], data) {
			t.Errorf("%s: %d bytes came back as %d others (%v)", name, len(data), len(got[name]), err)
		}
	}
}

func TestMySQLRoundTripsDoNotGrowWithTheBatch(t *testing.T) {
	t.Parallel()
	d := testdb.MySQL
	db := poolOfOne(t, d.Open(t, d.Create(t)))
	store := open(t, db)
	sent := func() int { return mysqlValues(t, db, `SHOW SESSION STATUS LIKE 'Questions'`)["Questions"] }
	for _, n := range []int{1, 40} {
		// Every few seconds the store also asks whether the server takes writes, which may fall in any one try.
		eventually(t, func() error {
			var tasks []*taskstore.Task
			for range n {
				tasks = append(tasks, create(t, store))
			}
			before := sent()
			must.Succeed(t, errors.Join(inOneBatch(store, 2*n, func(i int) (err error) {
				if i < n {
					_, err = store.Update(t.Context(), mine, tasks[i].ID, taskstore.Record{By: tasks[i].Holder(), First: 1, Entries: make([]taskstore.Entry, 1)})
				} else {
					_, err = store.Create(t.Context(), newTask())
				}
				return err
			})...))
			if got := sent() - before - 1; got != 8 {
				return fmt.Errorf("%d writes took %d statements, want 8", 2*n, got)
			}
			return nil
		})
	}
}

func TestMySQLFreesTheLocksOfAFrozenNode(t *testing.T) {
	t.Parallel()
	frozen, direct, proxy := proxied(t, testdb.MySQL)
	task, other, keyed := create(t, direct), create(t, direct), newTask()
	keyed.Key = "key"

	// The proxy holds the node's COMMIT back for as long as this blocks.
	atCommit, thaw, done := make(chan struct{}), make(chan struct{}), make(chan []error)
	proxy.LoseReplies(1, func(request []byte) bool {
		if isCommit(request) {
			close(atCommit)
			<-thaw
		}
		return isCommit(request)
	})
	var theirs *taskstore.Task
	go func() {
		done <- inOneBatch(frozen, 2, func(i int) (err error) {
			if i == 0 {
				_, err = frozen.Update(t.Context(), mine, task.ID, taskstore.Complete{By: task.Holder()})
			} else {
				theirs, err = frozen.Create(t.Context(), keyed)
			}
			return err
		})
	}()
	<-atCommit
	_, otherErr := direct.Update(t.Context(), mine, other.ID, taskstore.Cancel{})
	sameKey := keyed
	sameKey.ID = taskstore.NewID()
	_, keyErr := direct.Create(t.Context(), sameKey)
	_, cancelErr := direct.Update(t.Context(), mine, task.ID, taskstore.Cancel{})
	close(thaw)
	errs := <-done
	must.Succeed(t, errors.Join(otherErr, keyErr, cancelErr, errs[1]))
	if !errors.Is(errs[0], taskstore.ErrFinished) || theirs.ID != sameKey.ID {
		t.Errorf("the thawed node got %v and task %s, want ErrFinished and %s", errs[0], theirs.ID, sameKey.ID)
	}
}
