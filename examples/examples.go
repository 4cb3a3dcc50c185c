// Package examples holds the workflows that `autonomic init` writes.
package examples

import "embed"

// Files are the templates.
//
//go:embed *.yaml
var Files embed.FS
