package graph

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"
)

// Source is a snapshot of a workflow file and all its children. It survives JSON.
type Source struct {
	Path  string            `json:"path"`  // the root file, absolute
	Files map[string][]byte `json:"files"` // by absolute path
	// Unread says why a child is not among Files, so that Compile can report it with its line.
	Unread map[string]string `json:"unread,omitempty"`
}

// Read snapshots a workflow file and its children. It fails only if the file itself cannot be read.
func Read(path string) (Source, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return Source{}, err
	}
	source := Source{Path: abs, Files: map[string][]byte{}, Unread: map[string]string{}}
	if err := source.add(abs); err != nil {
		return Source{}, fmt.Errorf("cannot read the workflow %s: %w", path, err)
	}
	return source, nil
}

func (s Source) add(path string) error {
	content, err := readLimited(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	} else if err != nil {
		return err
	}
	total := len(content)
	for _, other := range s.Files {
		total += len(other)
	}
	if len(s.Files) == MaxFiles || total > maxSourceBytes {
		return fmt.Errorf("a workflow and its children may have %d files and %d MiB in all", MaxFiles, maxSourceBytes>>20)
	}
	s.Files[path] = content
	if !bytes.Contains(decodeText(content), []byte("workflow")) {
		return nil
	}
	// Faults are left for Compile to report.
	d := &decoder{compiler: newCompiler(s, Options{}), path: path}
	if root := d.parse(); root != nil {
		s.addChildren(d, root)
	}
	return nil
}

func (s Source) addChildren(d *decoder, holder *yaml.Node) {
	for _, node := range d.entries(d.lookup(holder, "nodes")) {
		if loop := d.lookup(node.value, string(KindLoop)); loop != nil {
			s.addChildren(d, loop)
		}
		file := d.lookup(node.value, string(KindWorkflow))
		if file == nil || file.Kind != yaml.ScalarNode {
			continue
		}
		path := childPath(d.path, file.Value)
		if _, known := s.Files[path]; known || s.Unread[path] != "" {
			continue
		}
		if err := s.add(path); err != nil {
			s.Unread[path] = err.Error()
		}
	}
}

func childPath(parent, child string) string {
	if filepath.IsAbs(child) {
		return filepath.Clean(child)
	}
	return filepath.Join(filepath.Dir(parent), child)
}

func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if len(content) > MaxFileBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB; move long scripts and data into files of their own", MaxFileBytes>>20)
	}
	return content, err
}
