package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"

	"autonomic/sandbox/vm/wire"
	"autonomic/test/need"
)

// tarOf takes pairs of name and content. A name that ends in / is a folder, and "=name" is a hard link.
func tarOf(pairs ...string) string {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for i := 0; i < len(pairs); i += 2 {
		header, content := &tar.Header{Name: pairs[i], Mode: 0o755, Typeflag: tar.TypeReg}, pairs[i+1]
		if target, ok := strings.CutPrefix(content, "="); ok {
			header.Typeflag, header.Linkname, content = tar.TypeLink, target, ""
		} else if strings.HasSuffix(header.Name, "/") {
			header.Typeflag = tar.TypeDir
		}
		header.Size = int64(len(content))
		_ = archive.WriteHeader(header)
		_, _ = io.WriteString(archive, content)
	}
	_ = archive.Close()
	return out.String()
}

func gzipped(text string) string {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return out.String()
}

func saved(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image.tar")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

var (
	lower = tarOf("bin/", "", "bin/bash", "old", "gone", "shared", "link", "=gone", "cache/", "", "cache/old", "x", "was/", "", "was/x", "x")
	upper = tarOf("./bin/bash", "new", ".wh.gone", "", "cache/new", "n", "cache/.wh..wh..opq", "", "was", "a file")
	setup = `{"architecture": "` + runtime.GOARCH + `", "config": {"Env": ["PATH=/opt/bin", "A=b"]}}`
	// docker is as `docker save` writes it.
	docker = tarOf("1/layer.tar", lower, "2/layer.tar", gzipped(upper), "c.json", setup,
		"manifest.json", `[{"Config": "c.json", "Layers": ["1/layer.tar", "2/layer.tar"]}]`)
)

func TestContainerFormatsGiveTheSameFiles(t *testing.T) {
	encoder, _ := zstd.NewWriter(nil)
	want := map[string]string{"/bin/bash": "new", "/link": "shared", "/cache/new": "n", "/was": "a file", wire.ImageEnv: "PATH=/opt/bin\x00A=b"}
	for name, content := range map[string]string{
		"docker save": docker,
		"gzipped":     gzipped(docker),
		"OCI": tarOf("index.json", `{"manifests": [{"digest": "sha256:i"}]}`,
			"blobs/sha256/i", `{"manifests": [{"digest": "sha256:x", "platform": {"architecture": "unknown"}},
				{"digest": "sha256:m", "platform": {"architecture": "`+runtime.GOARCH+`"}}]}`,
			"blobs/sha256/m", `{"config": {"digest": "sha256:c"}, "layers": [{"digest": "sha256:1"}, {"digest": "sha256:2"}]}`,
			"blobs/sha256/c", setup, "blobs/sha256/1", string(encoder.EncodeAll([]byte(lower), nil)), "blobs/sha256/2", upper),
		"docker export": tarOf("etc/", "", "manifest.json", "an app's own", ".wh.manifest.json", "", "bin/bash", "new", "link", "shared",
			"cache/new", "n", "was", "a file", wire.ImageEnv, want[wire.ImageEnv]),
	} {
		got := map[string]string{}
		err := readContainer(saved(t, content), func(header *tar.Header, content io.Reader) error {
			data, err := io.ReadAll(content)
			if header.Typeflag != tar.TypeDir {
				got[header.Name] = string(data)
			}
			return err
		})
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestRootImageReadsAsExt4(t *testing.T) {
	root := filepath.Join(t.TempDir(), "root.ext4")
	if err := Build(t.Context(), Recipe{Rootfs: root, Container: saved(t, docker), Progress: func(string) {}}); err != nil {
		t.Fatal(err)
	}
	if out, _ := exec.Command(need.Program(t, "debugfs"), "-R", "cat /bin/bash", root).Output(); string(out) != "new" {
		t.Errorf("/bin/bash holds %q", out)
	}
}

func TestABadRecipeKeepsTheOldImage(t *testing.T) {
	for want, recipe := range map[string]Recipe{
		"holds no bash":      {Container: saved(t, tarOf("etc/", "", "bin/sh", "x"))},
		"docker save":        {Container: saved(t, strings.Repeat("no tarball ", 100))},
		"unexpected EOF":     {Container: saved(t, docker[:2000])},
		"no such file":       {Container: filepath.Join(t.TempDir(), "absent")},
		"holds 2 images":     {Container: saved(t, tarOf("manifest.json", "[{}, {}]"))},
		`"l" is missing`:     {Container: saved(t, tarOf("c", "{}", "manifest.json", `[{"Config": "c", "Layers": ["l"]}]`))},
		`is for "s390x"`:     {Container: saved(t, tarOf("c", `{"architecture": "s390x"}`, "manifest.json", `[{"Config": "c"}]`))},
		"in its Dockerfile":  {Container: saved(t, docker), Packages: []string{"jq"}},
		`"--jq" cannot name`: {Packages: []string{"--jq"}},
		`"a b" cannot name`:  {Suite: "a b"},
	} {
		recipe.Rootfs, recipe.Progress = saved(t, "the old image"), func(string) {}
		if err := Build(t.Context(), recipe); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		content, _ := os.ReadFile(recipe.Rootfs)
		if beside, _ := os.ReadDir(filepath.Dir(recipe.Rootfs)); string(content) != "the old image" || len(beside) != 1 {
			t.Errorf("%s: left %q among %v", want, content, beside)
		}
	}
}

func TestOnlyDebiansMirrorsAndDownloadSettingsAreTaken(t *testing.T) {
	got := append(sourceLines(`Debian http://mirror.example/debian/ bookworm main
Debian http://mirror.example/debian/ bookworm main
Debian http://mirror.example/debian/ bookworm contrib
Debian http://mirror.example/debian/ trixie main
Debian http://mirror.example/security/ bookworm-security main
Vendor http://vendor.example/ bookworm main
`, "bookworm"), downloadOptions(`Acquire::http "";
Acquire::http::Proxy "http://proxy.example:3142";
Acquire::AllowInsecureRepositories "1";
`)...)
	want := []string{
		"deb http://mirror.example/debian/ bookworm main", "deb http://mirror.example/security/ bookworm-security main",
		`Acquire::http::Proxy "http://proxy.example:3142";`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzContainer(f *testing.F) {
	f.Add(docker)
	f.Add(lower)
	f.Fuzz(func(t *testing.T, content string) {
		seen := map[string]bool{}
		_ = readContainer(saved(t, content), func(header *tar.Header, _ io.Reader) error {
			if header.Name != clean(header.Name) || seen[header.Name] && header.Name != wire.ImageEnv {
				t.Errorf("%q is unclean or comes twice", header.Name)
			}
			seen[header.Name] = true
			return nil
		})
	})
}
