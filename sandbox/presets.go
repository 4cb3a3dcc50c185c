package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const presetGitHub = "github"

// Presets returns the names of the ecosystems that can be granted as a whole.
func Presets() []string {
	return []string{"crates", presetGitHub, "go", "maven", "npm", "pypi"}
}

// expandGrants turns a policy's grants into hosts and ports.
func (c *caller) expandGrants(entries []string, configured map[string][]string) ([]grant, error) {
	var grants []grant
	for _, entry := range entries {
		texts := []string{entry}
		if IsPreset(entry) {
			found, err := c.preset(entry)
			if texts = configured[entry]; err != nil && len(texts) == 0 {
				return nil, fmt.Errorf("cannot tell which hosts the %s preset stands for: %w; "+
					"install the toolchain, or list the hosts under [sandbox.presets] in config.toml", entry, err)
			}
			grants = append(grants, found...)
		}
		for _, text := range texts {
			g, err := parseGrant(text)
			if err != nil {
				return nil, err
			}
			g.trusted = IsPreset(entry)
			grants = append(grants, g)
		}
	}
	if len(grants) > maxGrants {
		return nil, fmt.Errorf("the step has %d network grants, and the most is %d; use a *.domain grant", len(grants), maxGrants)
	}
	return grants, nil
}

// preset returns the hosts that the user's own toolchain would use.
func (c *caller) preset(name string) ([]grant, error) {
	c.mu.Lock()
	find := c.presets[name]
	if find == nil {
		find = sync.OnceValues(func() ([]grant, error) { return c.findPreset(name) })
		c.presets[name] = find
	}
	c.mu.Unlock()
	return find()
}

// findPreset asks the toolchain.
func (c *caller) findPreset(name string) ([]grant, error) {
	if name == presetGitHub {
		return append(grantsIn("https://github.com https://*.github.com https://*.githubusercontent.com"), grant{host: "github.com", port: 22}), nil
	}
	// Toolchains read settings from their working folder and those above it, where no workspace may have a say.
	dir := "/"
	var said string
	var err error
	switch ctx := context.Background(); name {
	case "go":
		said, err = c.ask(ctx, dir, []string{"go"}, "env", "GOPROXY", "GOSUMDB")
		if proxies, sums, _ := strings.Cut(said, "\n"); strings.TrimSpace(sums) != "off" {
			host, _, _ := strings.Cut(sums, "+")
			said = proxies + " https://" + host + " " + sums
		}
	case "npm":
		said, err = c.ask(ctx, dir, []string{"npm"}, "config", "get", "registry")
		said += keepLines(c.npmrcFile(), func(key string) bool { return strings.HasSuffix(key, ":registry") }) + c.env["COREPACK_NPM_REGISTRY"]
	case "pypi":
		said, err = c.ask(ctx, dir, []string{"python3", "python"}, "-c", pipIndexes)
		said += c.env["UV_INDEX_URL"] + " " + c.env["UV_DEFAULT_INDEX"]
	case "crates":
		said, err = c.cargoHosts(ctx)
	case "maven":
		said, err = c.mavenHosts(ctx)
	}
	if grants := grantsIn(said); len(grants) > 0 {
		return grants, nil
	}
	return nil, cmp.Or(err, errors.New("the toolchain's settings name no host"))
}

// pipIndexes prints the indexes that pip would use and, with the default one, the host of its files.
const pipIndexes = `
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("download").parse_args([])
indexes = [options.index_url, *options.extra_index_urls]
print(*indexes)
if PyPI.simple_url in [index.rstrip("/") for index in indexes]:
    print("https://" + PyPI.file_storage_domain)
`

// cargoHosts returns the registries in Cargo's config and, unless one replaces it, the default.
func (c *caller) cargoHosts(ctx context.Context) (string, error) {
	sources := c.cargoSources()
	hosts := sources.toml()
	// A registry names its download host in a file that Cargo keeps a copy of.
	copies, _ := filepath.Glob(filepath.Join(c.path("CARGO_HOME", ".cargo"), "registry/index/*/config.json")) // the pattern is well formed
	for _, file := range copies {
		var registry struct{ DL string }
		host := filepath.Base(filepath.Dir(file))
		if strings.Contains(hosts, "//"+host[:max(0, strings.LastIndexByte(host, '-'))]) && json.Unmarshal([]byte(readSetting(file)), &registry) == nil {
			hosts += " " + registry.DL
		}
	}
	if sources.Source["crates-io"].ReplaceWith != "" {
		return hosts, nil
	}
	index, err := c.cargoDefaultIndex(ctx)
	if _, domain, ok := strings.Cut(index, "."); ok && strings.Contains(domain, ".") {
		hosts += " https://*." + domain // its downloads come from a sibling of the index
	}
	return hosts, err
}

// cargoDefaultIndex learns the host:port of the default index, which no command
// prints, from the request that Cargo makes to a proxy. Nothing leaves the machine.
func (c *caller) cargoDefaultIndex(ctx context.Context) (string, error) {
	proxy, err := (&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer closeQuietly(proxy)
	project, err := os.MkdirTemp("", "autonomic-preset-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(project) }()
	manifest := filepath.Join(project, "Cargo.toml")
	if err := os.WriteFile(manifest, []byte("[package]\nname='p'\nversion='0.0.0'\n[lib]\npath='p.rs'\n[workspace]\n[dependencies]\nunused='1'\n"), 0o600); err != nil {
		return "", err
	}
	asked := make(chan string, 1)
	go func() {
		var request []string
		if conn, err := proxy.Accept(); err == nil {
			line, _ := bufio.NewReader(conn).ReadString('\n') // a cut-off line has too few fields
			request = strings.Fields(line)
			closeQuietly(proxy)
			closeQuietly(conn)
		}
		if len(request) == 3 {
			asked <- request[1]
		}
		close(asked)
	}()
	_, err = c.ask(ctx, "/", []string{"cargo"}, "generate-lockfile", "--manifest-path", manifest,
		"--config", "net.retry=0", "--config", "net.offline=false", "--config", fmt.Sprintf("http.proxy='%s'", proxy.Addr()))
	closeQuietly(proxy)
	if index := <-asked; index != "" {
		return index, nil
	}
	return "", err
}

// mavenHosts reads the default repository, or its mirror, from Maven's complaint that it is offline.
func (c *caller) mavenHosts(ctx context.Context) (string, error) {
	repository, err := os.MkdirTemp("", "autonomic-preset-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(repository) }()
	said, err := c.ask(ctx, "/", []string{"mvn"}, "--offline", "--batch-mode", "-Dmaven.repo.local="+repository, "example:unused:1:goal")
	_, said, _ = strings.Cut(said, "Cannot access")
	said, _, _ = strings.Cut(said, ")")
	for _, mirror := range c.mavenMirrors().Mirrors {
		said += " " + mirror.URL
	}
	return said, err
}

// grantsIn returns a grant for each HTTP or HTTPS URL in text. They come from
// the user's settings, so a mirror may have a private address.
func grantsIn(text string) []grant {
	var grants []grant
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n,|'\"(={", r) }) {
		address, err := url.Parse(strings.TrimPrefix(word, "sparse+"))
		if err != nil || address.Scheme != "https" && address.Scheme != "http" {
			continue
		}
		g, err := parseGrant(net.JoinHostPort(address.Hostname(), portOf(address)))
		if g.trusted = true; err == nil && !slices.Contains(grants, g) {
			grants = append(grants, g)
		}
	}
	return grants
}

// githubSites returns the sites that git offers the GitHub token to: GitHub,
// and those that config adds to its preset, such as an Enterprise server.
func githubSites(configured []string) []*url.URL {
	sites := []*url.URL{{Scheme: "https", Host: "github.com"}}
	for _, text := range configured {
		if g, err := parseGrant(text); err == nil && !g.isWildcard() {
			sites = append(sites, &url.URL{Scheme: "https", Host: strings.TrimSuffix(g.String(), ":443")})
			if isLocalhost(g.host) {
				sites = append(sites, &url.URL{Scheme: "http", Host: g.String()})
			}
		}
	}
	return sites
}
