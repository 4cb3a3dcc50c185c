// Command autonomic is the engine, its command line and its MCP server.
package main

import (
	"os"

	_ "autonomic/cmd/autonomic/startup"
	"autonomic/starter"
)

func main() {
	os.Exit(starter.Main())
}
