// Package examples holds the workflows that `autonomic init` writes.
package examples

import "embed"

// Files holds each template as NAME.yaml, with any child workflows in the folder NAME.
//
//go:embed *
var Files embed.FS
