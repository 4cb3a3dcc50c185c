// Command autonomic is the engine, its command line and its MCP server.
package main

import (
	"os"

	"autonomic/starter"
)

func main() {
	os.Exit(starter.Main())
}
