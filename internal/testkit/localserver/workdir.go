package localserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
)

// An account is the user that a server runs as. Nil means the current user.
type account struct{ uid, gid int }

// serverAccount returns an unprivileged user when this process is root, which
// Postgres and PgBouncer refuse to run as.
func serverAccount() (*account, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	u, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("servers do not run as root, and there is no user to run them as: %w", err)
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	return &account{uid, gid}, errors.Join(uidErr, gidErr)
}

// A workDir is a temporary directory that belongs to a server's account.
type workDir struct {
	path  string
	owner *account
}

func newWorkDir(parent, name string) (*workDir, error) {
	owner, err := serverAccount()
	if err != nil {
		return nil, err
	}
	path, err := os.MkdirTemp(parent, "mcptasks-"+name+"-")
	if err != nil {
		return nil, err
	}
	d := &workDir{path, owner}
	if err := d.chown(path); err != nil {
		d.remove()
		return nil, err
	}
	return d, nil
}

func (d *workDir) chown(path string) error {
	if d.owner == nil {
		return nil
	}
	return os.Chown(path, d.owner.uid, d.owner.gid)
}

func (d *workDir) write(name, content string) error {
	path := filepath.Join(d.path, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		return err
	}
	return d.chown(path)
}

// command runs a program in the directory, as its owner.
func (d *workDir) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = d.path
	cmd.Env = append(os.Environ(), "LC_ALL=C") // the output is searched for English text
	cmd.SysProcAttr = d.owner.processAttributes()
	return cmd
}

// run runs a program to its end.
func (d *workDir) run(program string, args ...string) error {
	if output, err := d.command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w:\n%s", filepath.Base(program), err, output)
	}
	return nil
}

func (d *workDir) remove() { _ = os.RemoveAll(d.path) }
