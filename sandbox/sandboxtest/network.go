package sandboxtest

import (
	"fmt"
	"time"
)

// Ask is a script that says hello to a server from Listen, and checks its answer.
func Ask(host string, port int) string {
	return fmt.Sprintf(`exec 3<>/dev/tcp/%s/%d; echo hello >&3; read -r answer <&3; test "$answer" = "heard hello"`, host, port)
}

func networkTrials() []trial {
	return []trial{
		{"there is no network by default", func(f *Fixture) {
			port, heard := f.Listen()
			f.Blocked(Ask("127.0.0.1", port))
			f.Policy.Syscalls = []string{"sockets"}
			f.Denied(f.Blocked(Ask("127.0.0.1", port)), fmt.Sprintf(`network: ["127.0.0.1:%d"]`, port))
			f.Equal(len(heard), 2) // the two unconfined runs
		}},
		{"a grant opens one port", func(f *Fixture) {
			granted, _ := f.Listen()
			other, _ := f.Listen()
			for _, host := range []string{"127.0.0.1", "localhost"} {
				f.Policy.Network = []string{fmt.Sprint(host, ":", granted)}
				f.Succeeds(Ask("127.0.0.1", granted) + "; " + Ask("localhost", granted))
				f.Blocked(Ask(host, other))
			}
		}},
		{"what a step sends as it ends arrives", func(f *Fixture) {
			port, heard := f.Listen()
			f.Policy.Network = []string{fmt.Sprint("127.0.0.1:", port)}
			f.Succeeds(fmt.Sprint("echo last words >/dev/tcp/127.0.0.1/", port))
			select {
			case line := <-heard:
				f.Equal(line, "last words")
			case <-time.After(Patience):
				f.Error("nothing arrived")
			}
		}},
		{"no grant opens the engine's ports", func(f *Fixture) {
			port, _ := f.Listen()
			f.Options.EnginePorts = func() []int { return []int{port} }
			f.Policy.Network = []string{fmt.Sprint("localhost:", port)}
			f.Denied(f.Blocked(Ask("127.0.0.1", port)), "the engine's own")
		}},
		{"a preset takes hosts from config", func(f *Fixture) {
			port, _ := f.Listen()
			f.Options.Presets = map[string][]string{"github": {fmt.Sprint("127.0.0.1:", port)}}
			f.Policy.Network = []string{"github"}
			f.Succeeds(Ask("127.0.0.1", port))
		}},
	}
}
