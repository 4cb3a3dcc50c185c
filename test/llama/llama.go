// Package llama runs the real llama-server for tests.
package llama

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"time"
)

// Serve starts llama-server on a free loopback port, and returns its address and how to stop it.
func Serve(model string, flags ...string) (url string, stop func(), err error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
	_ = free.Close()
	// One thread: several spin against each other on a busy machine.
	server := exec.Command("llama-server", append(flags, "--model", model, "--host", "127.0.0.1", "--port", port, "--threads", "1")...)
	if err := server.Start(); err != nil {
		return "", nil, err
	}
	stop = func() { _, _ = server.Process.Kill(), server.Wait() }
	url = "http://127.0.0.1:" + port + "/v1"
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if response, err := http.Get(url + "/health"); err == nil {
			if _ = response.Body.Close(); response.StatusCode == http.StatusOK {
				return url, stop, nil
			}
		}
	}
	stop()
	return "", nil, fmt.Errorf("llama-server did not load %s", model)
}
