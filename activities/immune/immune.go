// Package immune is the dependency gate.
package immune

import (
	"context"
	"errors"
	"time"
)

// ExceptionsFile is the file at a workspace's root that excuses findings.
const ExceptionsFile = "autonomic-exceptions.toml"

// Options configures a Gate.
type Options struct {
	CacheDir string
	URL      string
	MaxAge   time.Duration
	Progress func(Progress)
}

// Progress describes a download under way.
type Progress struct {
	Ecosystem   string
	Done, Total int64
}

// Gate scans workspaces.
type Gate struct{}

// New returns a gate.
func New(Options) *Gate { return &Gate{} }

// Scan checks a workspace.
func (g *Gate) Scan(ctx context.Context, workspace string, overlay map[string][]byte) (*Report, error) {
	return nil, errors.New("the dependency gate is not built yet")
}

// ReadExceptions returns the workspace's exceptions file, or nil.
func ReadExceptions(workspace string) ([]byte, error) { return nil, nil }

// Report is the outcome of a scan.
type Report struct {
	Findings    []Finding `json:"findings"`
	Fingerprint string    `json:"fingerprint"`
}

// Blocking returns the findings that stop a run.
func (r *Report) Blocking() []Finding { return r.Findings }

// Finding is one advisory on one package.
type Finding struct {
	Ecosystem, Name, Version, ID, Severity, Fixed string
	Malware, Blocking                             bool
}

// Key identifies the finding.
func (f Finding) Key() string { return f.ID }

// Describe renders findings.
func Describe([]Finding) string { return "" }
