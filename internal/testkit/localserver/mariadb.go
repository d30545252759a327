package localserver

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
)

// MariaDB starts a MariaDB server. Its URL names the empty database "tasks", and
// a user who may do anything. Each setting is "name=value".
func MariaDB(ctx context.Context, settings ...string) (*Server, error) {
	return mariaDBIn(ctx, "", settings)
}

func mariaDBIn(ctx context.Context, parent string, settings []string) (*Server, error) {
	program, err := Find("mariadbd", "install MariaDB (apt install mariadb-server, or brew install mariadb)")
	if err != nil {
		return nil, err
	}
	files := func(dir *workDir) []string {
		return []string{"--no-defaults", "--datadir=" + filepath.Join(dir.path, "data"), "--tmpdir=" + dir.path}
	}
	return start(ctx, recipe{
		name:    "mariadb",
		program: program,
		parent:  parent,
		// Making a directory is enough to create a database. The server runs with no
		// accounts, so it needs no system tables, which take seconds to install.
		prepare: func(dir *workDir) error {
			if err := dir.run("mkdir", "-p", "data/tasks"); err != nil {
				return err
			}
			// InnoDB's new files survive a crash only after one clean stop.
			return dir.run(program, append(files(dir), "--bootstrap")...)
		},
		args: func(dir *workDir, port int) ([]string, error) {
			args := append(files(dir), "--skip-grant-tables", "--socket=socket", "--bind-address="+host, "--port="+strconv.Itoa(port), "--max-connections=300")
			for _, setting := range settings {
				args = append(args, "--"+setting)
			}
			return args, nil
		},
		url:   func(addr string) string { return "mysql://root@" + addr + "/tasks" },
		ready: "ready for connections",
		kill:  os.Kill,
	})
}
