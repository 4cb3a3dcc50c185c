package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/need"
)

// sandboxProject is a small project that must build and pass its tests with no sandbox settings.
type sandboxProject struct {
	program string
	files   map[string]string
	// install gets the network of preset, and test gets none.
	preset, install string
	// test runs through `autonomic sandbox` and then in a workflow, and prints first and then again.
	test, first, again string
}

var sandboxProjects = map[string]sandboxProject{
	"go": {
		program: "go", test: "go test ./...", first: "ok  \tsum", again: "(cached)",
		files: map[string]string{
			"go.mod": "module sum\n\ngo 1.22\n",
			"sum.go": "package sum\n\nfunc Sum(a, b int) int { return a + b }\n",
			"sum_test.go": `package sum

import "testing"

func TestSum(t *testing.T) {
	if t.TempDir(); Sum(2, 3) != 5 {
		t.Fail()
	}
}
`,
		},
	},
	"cargo": {
		program: "cargo", preset: "crates", install: "cargo fetch",
		test: "cargo test 2>&1", first: "1 passed", again: "1 passed",
		files: map[string]string{
			"Cargo.toml": "[package]\nname = 'digits'\nversion = '0.1.0'\nedition = '2021'\n[dependencies]\nitoa = '=1.0.11'\n",
			"src/lib.rs": `#[test]
fn listens() {
    let server = std::net::TcpListener::bind("localhost:0").unwrap();
    std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
    assert_eq!(itoa::Buffer::new().format(5), "5");
}
`,
		},
	},
	"npm": {
		program: "npm", preset: "npm", install: "npm install --no-audit",
		test: "npm test", first: "pass 1", again: "pass 1",
		files: map[string]string{
			"package.json": `{"name": "serve", "scripts": {"test": "node --test"}, "dependencies": {"is-number": "7.0.0"}}`,
			"serve.test.js": `require("node:test")("serves", async () => {
  const server = require("node:http").createServer((_, reply) => reply.end("5")).listen(0);
  const text = await (await fetch("http://localhost:" + server.address().port)).text();
  server.close().closeAllConnections();
  require("node:assert")(require("is-number")(text));
});
`,
		},
	},
	"pip": {
		program: "python3", preset: "pypi", install: "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
		test: "source .venv/bin/activate; pytest", first: "1 passed", again: "1 passed",
		files: map[string]string{
			"requirements.txt": "pytest==8.3.5\n",
			"test_pool.py": `import multiprocessing

def test_pool(tmp_path):
    with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
        (tmp_path / "sum").write_text(str(sum(manager.list(pool.map(abs, [-2, -3])))))
    assert (tmp_path / "sum").read_text() == "5"
`,
		},
	},
	"pip without a venv": {
		program: "python3", preset: "pypi", install: "python3 -m pip install cowsay==6.1",
		test: "python3 -m cowsay -t moo", first: "| moo |", again: "| moo |",
	},
	"make": {
		program: "gcc", test: "make -j2 check", first: "sum is 5", again: "sum is 5",
		files: map[string]string{
			"Makefile": "check: main\n\t./main\nmain: main.o sum.o\n",
			"sum.c":    "int sum(int a, int b) { return a + b; }\n",
			"main.c":   "#include <stdio.h>\nint sum(int, int);\nint main(void) { printf(\"sum is %d\\n\", sum(2, 3)); }\n",
		},
	},
	"maven": {
		program: "mvn", preset: "maven", install: "mvn -B -q test",
		test: "mvn -B test", first: "Tests run: 1, Failures: 0", again: "Tests run: 1, Failures: 0",
		files: map[string]string{
			"pom.xml": `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>sum</artifactId><version>1</version>
  <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version><scope>test</scope></dependency>
  </dependencies>
</project>
`,
			"src/test/java/SumTest.java": `public class SumTest {
  @org.junit.Test public void adds() { org.junit.Assert.assertEquals(5, Integer.sum(2, 3)); }
}
`,
		},
	},
}

func TestSandboxBuildsRealProjects(t *testing.T) {
	for name, project := range sandboxProjects {
		t.Run(name, func(t *testing.T) {
			need.Program(t, project.program)
			u := sandboxUser(t)
			for file, content := range project.files {
				u.Write(file, content)
			}
			if project.install != "" {
				u.Run(0, sandboxFlow(project.install, "network: "+project.preset))
			}
			mustContain(t, u.Exits(0, "sandbox", "--", "bash", "-ec", project.test).Stdout, project.first)
			mustContain(t, u.Run(0, sandboxFlow(project.test)).Nodes["step"].Stdout, project.again)
		})
	}
}

func TestSandboxRunsEverydayGit(t *testing.T) {
	t.Parallel()
	const work = `git switch -qc "$AUTONOMIC_RUN"; echo two >second; git add -A; git commit -qm two
		git switch -q --detach HEAD~; echo three >third; git add -A; git commit -qm three; git rebase -q HEAD "$AUTONOMIC_RUN"
		echo changed >first; git stash -q; git stash pop -q; git commit -qam four; git gc -q
		git clone -q . /tmp/copy; git -C /tmp/copy log --format='%s %an'`
	for name, setUp := range map[string]string{
		"a repository":      "git init -q; touch first; git add -A; git commit -qm one",
		"a linked worktree": "git init -q ../main; cd ../main; touch first; git add -A; git commit -qm one; git worktree add -q ../work",
		"a new repository":  "",
	} {
		t.Run(name, func(t *testing.T) {
			u := sandboxUser(t)
			u.Env = append(u.Env, "GIT_CONFIG_GLOBAL="+u.Write("../gitconfig", "[user]\nname = Tester\nemail = tester@test.example\n"))
			if u.Shell(setUp); setUp == "" {
				u.Run(0, sandboxFlow("git init -q; touch first; git add -A; git commit -qm one"))
			}
			const log = "four Tester\ntwo Tester\nthree Tester\none Tester"
			mustContain(t, u.Run(0, sandboxFlow(work)).Nodes["step"].Stdout, log)
			mustContain(t, u.Shell("git fsck; git log --format='%s %an'"), log)
		})
	}
}

// sandboxUser has default settings, but for the scan, which would download its database.
func sandboxUser(t *testing.T) *harness.User {
	t.Parallel()
	u := harness.New(t)
	u.Configure("[immune]\nosv_scan_enabled = false\n")
	return u
}

// sandboxFlow is a workflow of one node, "step", with further lines of its keys.
func sandboxFlow(script string, keys ...string) string {
	quoted, _ := json.Marshal(script)
	return fmt.Sprintf("nodes:\n  step:\n    run: %s\n    %s\n", quoted, strings.Join(keys, "\n    "))
}
