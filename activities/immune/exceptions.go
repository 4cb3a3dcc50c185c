package immune

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"autonomic/activities/immune/manifest"
)

// ExceptionsFile is the file at a workspace's root that excuses findings and paths.
const ExceptionsFile = "autonomic-exceptions.toml"

// Exception is a person's decision to accept an advisory, or to leave a path unscanned, for a time.
type Exception struct {
	// ID is the advisory, by any of its names.
	ID string `toml:"id" json:"id,omitempty"`
	// Package and Version narrow ID. Malware is excused only when Package is given.
	Package string `toml:"package" json:"package,omitempty"`
	Version string `toml:"version" json:"version,omitempty"`
	// Path is a file or folder, in place of ID.
	Path   string `toml:"path" json:"path,omitempty"`
	Reason string `toml:"reason" json:"reason"`
	// Expires is the last day on which the exception holds, in UTC.
	Expires toml.LocalDate `toml:"expires" json:"expires"`
}

type exceptions []Exception

func (t *tree) exceptions(name string) (exceptions, error) {
	data, err := t.readOptional(name)
	if data == nil {
		return nil, err
	}
	parsed, err := parseExceptions(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; each [[exception]] takes id (with package and version, if wanted) or path, a reason, and expires = YYYY-MM-DD", name, err)
	}
	return parsed, nil
}

func parseExceptions(data []byte) (exceptions, error) {
	data, err := manifest.Text(data)
	if err != nil {
		return nil, err
	}
	var file struct {
		Exceptions exceptions `toml:"exception"`
	}
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return nil, fmt.Errorf("line %d: unknown key %q", line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	if err != nil {
		return nil, err
	}
	for i := range file.Exceptions {
		if err := file.Exceptions[i].check(); err != nil {
			return nil, fmt.Errorf("exception %d %w", i+1, err)
		}
	}
	return file.Exceptions, nil
}

func (e *Exception) check() error {
	e.ID, e.Package = strings.TrimSpace(e.ID), strings.TrimSpace(e.Package)
	if e.Path != "" {
		e.Path = path.Clean(e.Path)
	}
	switch subject := e.ID + e.Path; {
	case (e.ID == "") == (e.Path == ""):
		return errors.New("needs either an id or a path")
	case e.Path == "." || e.Path == ".." || path.IsAbs(e.Path) || strings.HasPrefix(e.Path, "../"):
		return fmt.Errorf("(%s) must name a file or folder within the workspace", subject)
	case e.Path != "" && e.Package+e.Version != "":
		return fmt.Errorf("(%s) has a path, so it takes no package or version", subject)
	case strings.TrimSpace(e.Reason) == "":
		return fmt.Errorf("(%s) has no reason", subject)
	case e.Expires == toml.LocalDate{}:
		return fmt.Errorf("(%s) has no expiry", subject)
	}
	return nil
}

func (e *Exception) expired() bool {
	return !time.Now().Before(e.Expires.AsTime(time.UTC).AddDate(0, 0, 1))
}

func (e *Exception) String() string { return fmt.Sprintf("excused until %s: %s", e.Expires, e.Reason) }

// forPath says why a path goes unscanned, or returns "".
func (all exceptions) forPath(name string) string {
	for _, e := range all {
		if e.Path != "" && (name == e.Path || strings.HasPrefix(name, e.Path+"/")) && !e.expired() {
			return e.String()
		}
	}
	return ""
}

// apply lifts a blocking finding that an exception covers, or notes that the exception has expired.
func (all exceptions) apply(f *Finding) {
	lapsed := ""
	for _, e := range all {
		if !f.Blocking || !e.covers(f) {
			continue
		}
		if !e.expired() {
			f.Blocking, f.Exception, f.Reason = false, &e, e.String()
			return
		}
		lapsed = fmt.Sprintf("; its exception expired on %s", e.Expires)
	}
	f.Reason += lapsed
}

func (e *Exception) covers(f *Finding) bool {
	named := func(id string) bool { return e.ID != "" && strings.EqualFold(id, e.ID) }
	return (named(f.ID) || slices.ContainsFunc(f.Aliases, named)) &&
		(e.Package == "" && !f.Malware || f.Ecosystem.Normalize(e.Package) == f.Ecosystem.Normalize(f.Name)) &&
		(e.Version == "" || strings.TrimPrefix(e.Version, "v") == f.Version)
}
