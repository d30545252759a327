package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// keepServiceName lets a configuration file keep its service name, and so its tasks, when servers are
// added or removed. It returns the name that the file had last among those under which no server was
// different from what it is now, or else fresh.
//
// For that the proxy's folder has configs/FILE/SERVICE/SERVER, which holds the digest of the
// server's identity. FILE and SERVER are digests too.
func keepServiceName(file, fresh string, servers map[string]serverIdentity) (string, error) {
	folder, err := proxyFolder()
	if err != nil {
		return "", err
	}
	folder = filepath.Join(folder, "configs", file)
	earlier, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	name, usedAt := fresh, time.Time{}
	for _, service := range earlier {
		if info, err := service.Info(); err == nil && info.ModTime().After(usedAt) && hasSameServers(filepath.Join(folder, service.Name()), servers) {
			name, usedAt = service.Name(), info.ModTime()
		}
	}
	chosen := filepath.Join(folder, name)
	if err := recordServers(chosen, servers); err != nil {
		return "", err
	}
	if !hasSameServers(chosen, servers) { // another proxy has just added a different one
		return fresh, nil
	}
	return name, os.Chtimes(chosen, time.Time{}, time.Now())
}

// hasSameServers reports whether a service has had one of the servers, and none of them in another form.
func hasSameServers(service string, servers map[string]serverIdentity) (same bool) {
	for name, identity := range servers {
		recorded, err := os.ReadFile(filepath.Join(service, digest(name)))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if same = err == nil && string(recorded) == digest(identity); !same {
			break
		}
	}
	return same
}

// recordServers adds the servers that a service has not had. Each record appears whole, and never changes.
func recordServers(service string, servers map[string]serverIdentity) error {
	if err := os.MkdirAll(service, 0o700); err != nil {
		return err
	}
	for name, identity := range servers {
		draft, err := os.CreateTemp(service, "draft")
		if err != nil {
			return err
		}
		_, err = draft.WriteString(digest(identity))
		if err = errors.Join(err, draft.Close()); err == nil {
			if err = os.Link(draft.Name(), filepath.Join(service, digest(name))); errors.Is(err, fs.ErrExist) {
				err = nil
			}
		}
		if err = errors.Join(err, os.Remove(draft.Name())); err != nil {
			return err
		}
	}
	return nil
}
