package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"autonomic/test/need"
)

func TestComposeFileKeepsItsPromises(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(need.Program(t, "docker-compose"), "--env-file", os.DevNull, "--profile", "llm", "config", "--format", "json")
	cmd.Dir, cmd.Stderr = need.Root(), t.Output()
	out, err := cmd.Output()
	var stack struct {
		Services map[string]struct {
			Image, Restart string
			Privileged     bool
			Command        []string
			CapAdd         []string `json:"cap_add"`
			CapDrop        []string `json:"cap_drop"`
			SecurityOpt    []string `json:"security_opt"`
			NetworkMode    string   `json:"network_mode"`
			Healthcheck    *struct{}
			Environment    map[string]string
			Ports          []struct {
				HostIP string `json:"host_ip"`
			}
		}
	}
	if err != nil || json.Unmarshal(out, &stack) != nil || stack.Services["worker"].NetworkMode != "host" {
		t.Fatalf("docker-compose config: %v\n%s", err, out)
	}

	read := func(name string) string {
		content, err := os.ReadFile(filepath.Join(need.Root(), name))
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	pinned := regexp.MustCompile(`:\d+\.\d+`)
	temporal := regexp.MustCompile(`go.temporal.io/server v(\S+)`).FindStringSubmatch(read("go.mod"))[1]
	for name, service := range stack.Services {
		if service.Image != "" && !pinned.MatchString(service.Image) ||
			strings.HasPrefix(service.Image, "temporalio/") && !strings.HasSuffix(service.Image, ":"+temporal) {
			t.Errorf("%s: image %s is not pinned to the version that is tested", name, service.Image)
		}
		if service.Privileged || !slices.Equal(service.CapDrop, []string{"ALL"}) || len(service.CapAdd) > 0 && name != "prepare" ||
			!slices.Contains(service.SecurityOpt, "no-new-privileges:true") {
			t.Errorf("%s has privileges: %+v", name, service)
		}
		if service.Restart != "" && service.Healthcheck == nil {
			t.Errorf("%s has no health check", name)
		}
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes a port on %q", name, port.HostIP)
			}
		}
		for variable := range service.Environment {
			if strings.HasSuffix(variable, "PASSWORD") {
				t.Errorf("%s has a fixed %s", name, variable)
			}
		}
		for _, word := range service.Command {
			if script, ok := strings.CutPrefix(word, "/deploy/"); ok {
				read("deploy/compose/" + script)
			}
		}
	}
	goVersion := regexp.MustCompile(`(?m)^go (\S+)`).FindStringSubmatch(read("go.mod"))[1]
	if !strings.Contains(read("Dockerfile"), "FROM golang:"+goVersion+"-") {
		t.Errorf("the Dockerfile does not build with Go %s", goVersion)
	}
}
