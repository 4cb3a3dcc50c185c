package sandbox

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"autonomic/sandbox/internal/wire"
)

// Where a confined step finds its own folders.
const (
	HomeDir  = wire.HomeDir
	CacheDir = "/var/cache/sandbox"
)

// Seed is a file, or a symbolic link, that a step starts with.
type Seed = wire.Seed

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Variables of the caller, by who gets them.
const (
	// stepVariables reach every step.
	stepVariables = `TZ TERM COLORTERM NO_COLOR USER LOGNAME CI SOURCE_DATE_EPOCH
		GOFLAGS GOPROXY GOSUMDB GONOSUMDB GONOPROXY GOPRIVATE GOINSECURE GOEXPERIMENT CGO_ENABLED RUST_BACKTRACE
		PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST PIP_DEFAULT_TIMEOUT
		PIP_DISABLE_PIP_VERSION_CHECK UV_INDEX_URL UV_DEFAULT_INDEX NPM_CONFIG_REGISTRY npm_config_registry COREPACK_NPM_REGISTRY
		GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL ` + certificateVariables
	// systemVariables speak of the host's programs and locales, which a microVM does not have.
	systemVariables = `PATH LANG LANGUAGE CC CXX AR CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PKG_CONFIG_PATH LD_LIBRARY_PATH CMAKE_PREFIX_PATH
		GOTOOLCHAIN RUSTUP_TOOLCHAIN RUSTUP_AUTO_INSTALL RUSTFLAGS PYENV_VERSION ` + toolchainVariables
	// certificateVariables name files or folders, which steps may read.
	certificateVariables = `SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
		GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO AWS_CA_BUNDLE NIX_SSL_CERT_FILE`
	// hostVariables speak of the host's files and network, so only unconfined
	// steps get them. The sandbox reads them to find settings and proxies.
	hostVariables = `HOME TMPDIR XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME GIT_CONFIG_GLOBAL
		GOPATH GOMODCACHE GOCACHE GOENV CARGO_HOME PIP_CONFIG_FILE NPM_CONFIG_USERCONFIG
		HTTPS_PROXY https_proxy HTTP_PROXY http_proxy NO_PROXY no_proxy`
)

// KeepEnv returns the part of a caller's environment that toolchains need. The
// result may be stored, so it drops the user and password from every URL.
func KeepEnv(environ []string) []string {
	names := strings.Fields(stepVariables + " " + systemVariables + " " + hostVariables)
	kept := environment{}
	for name, value := range parseEnv(environ) {
		if slices.Contains(names, name) || strings.HasPrefix(name, "LC_") {
			if _, host, ok := strings.Cut(value, "@"); ok && !strings.Contains(value, "://") && strings.HasSuffix(strings.ToLower(name), "_proxy") {
				value = host[strings.LastIndexByte(host, '@')+1:]
			}
			kept[name] = withoutCredentials(value)
		}
	}
	return kept.list()
}

// withoutCredentials removes the user and password from each URL in text.
func withoutCredentials(text string) string {
	var clean strings.Builder
	for {
		before, after, found := strings.Cut(text, "://")
		if clean.WriteString(before); !found {
			return clean.String()
		}
		clean.WriteString("://")
		authority := after
		if end := strings.IndexAny(after, "/ \t\n"); end >= 0 {
			authority = after[:end]
		}
		text = after[strings.LastIndexByte(authority, '@')+1:]
	}
}

type environment map[string]string

func parseEnv(pairs []string) environment {
	env := make(environment, len(pairs))
	env.set(pairs...)
	return env
}

func (e environment) set(pairs ...string) {
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			e[name] = value
		}
	}
}

// first returns the first of the named variables that is set.
func (e environment) first(names ...string) string {
	for _, name := range names {
		if e[name] != "" {
			return e[name]
		}
	}
	return ""
}

func (e environment) list() []string {
	pairs := make([]string, 0, len(e))
	for name, value := range e {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

// callerEnv returns the environment that an unconfined step of the policy starts with.
func callerEnv(p Policy) environment {
	kept := p.CallerEnv
	if kept == nil {
		kept = os.Environ()
	}
	env := parseEnv(KeepEnv(kept))
	env["PATH"] = cmp.Or(env["PATH"], defaultPath)
	env["HOME"] = filepath.Clean(cmp.Or(env["HOME"], os.Getenv("HOME"), "/nonexistent"))
	return env
}

// confineEnv turns the caller's environment into that of a confined step.
func (c *caller) confineEnv(env environment, p Policy) {
	for name := range strings.FieldsSeq(hostVariables) {
		delete(env, name)
	}
	env.set("HOME="+HomeDir, "TMPDIR=/tmp", "GIT_CONFIG_GLOBAL="+stepGitConfig, "GIT_TERMINAL_PROMPT=0")
	if os.Geteuid() == 0 {
		env.set("TAR_OPTIONS=--no-same-owner") // tar takes root to be able to give files away, and fails when it cannot
	}
	if p.Cache != "" {
		env.set("XDG_CACHE_HOME="+CacheDir, "GOMODCACHE="+CacheDir+"/go-mod", "npm_config_cache="+CacheDir+"/npm")
	}
	// Go makes its module cache read-only, which would keep users from deleting it.
	env["GOFLAGS"] = strings.TrimSpace(c.goSetting("GOFLAGS") + " -modcacherw")
	if p.Level == Seccomp {
		c.pointAtToolchains(env, p)
		return
	}
	system := strings.Fields(systemVariables)
	maps.DeleteFunc(env, func(name, _ string) bool { return slices.Contains(system, name) || strings.HasPrefix(name, "LC_") })
	env["LANG"] = "C.UTF-8"
}

// stepEnv returns the whole environment of one step.
func (pl *plan) stepEnv(cmd Command) ([]string, error) {
	if len(cmd.Env) == 0 && len(cmd.Secrets) == 0 {
		return pl.envList, nil
	}
	env := maps.Clone(pl.env)
	if cmd.Secrets["GITHUB_TOKEN"] != "" && slices.Contains(pl.policy.Network, presetGitHub) {
		useGitHubToken(env, pl.githubSites)
	}
	env.set(cmd.Env...)
	maps.Copy(env, cmd.Secrets)
	for name, value := range env {
		if strings.ContainsRune(name+value, 0) {
			return nil, fmt.Errorf("variable %q holds a NUL byte, which an environment cannot carry; pass it on stdin", name)
		}
	}
	return env.list(), nil
}

// tokenHelper reads the token from the environment, which keeps it out of
// files and command lines.
const tokenHelper = `!f() { test "$1" != get || printf 'username=x-access-token\npassword=%s\n' "$GITHUB_TOKEN"; }; f`

// useGitHubToken makes git offer the token to the sites, and to nothing else.
func useGitHubToken(env environment, sites []*url.URL) {
	var settings [][2]string
	for _, site := range sites {
		helper, rewrite := "credential."+site.String()+".helper", "url."+site.String()+"/.insteadOf"
		settings = append(settings,
			// The empty value drops other helpers, which would be asked to store the token.
			[2]string{helper, ""}, [2]string{helper, tokenHelper},
			[2]string{rewrite, "git@" + site.Host + ":"}, [2]string{rewrite, "ssh://git@" + site.Host + "/"})
	}
	env["GIT_CONFIG_COUNT"] = fmt.Sprint(len(settings))
	for i, setting := range settings {
		env[fmt.Sprint("GIT_CONFIG_KEY_", i)], env[fmt.Sprint("GIT_CONFIG_VALUE_", i)] = setting[0], setting[1]
	}
}
