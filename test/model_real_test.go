package test

import (
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/llama"
	"autonomic/test/need"
)

// withRealModel is a user of the real llama-server, whose context is far smaller than the settings say.
func withRealModel(t *testing.T, file, projector string) *harness.User {
	t.Helper()
	need.Program(t, "llama-server")
	folder := os.Getenv("AUTONOMIC_TEST_CHAT_MODELS")
	if folder == "" {
		need.Missing(t, "set AUTONOMIC_TEST_CHAT_MODELS to the folder that test/chatmodel/convert.py writes")
	}
	flags := []string{"--ctx-size", "1024", "--parallel", "1", "--no-warmup"}
	if projector != "" {
		flags = append(flags, "--mmproj", filepath.Join(folder, projector))
	}
	address, stop, err := llama.Serve(filepath.Join(folder, file), flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	u := harness.New(t)
	u.Configure(fmt.Sprintf("[llm]\nbase_url = %q\ntemperature = 0\n", address))
	return u
}

func TestRealChatModel(t *testing.T) {
	t.Parallel()
	u := withRealModel(t, "chat.gguf", "")
	u.Write("page.png", plainPicture(t, color.White))
	u.Write("numbers.txt", u.Shell("seq 3000"))
	run := u.Run(0, `defaults: {allow_failure: true}
nodes:
  words: {prompt: {text: "What is the capital of France?", max_tokens: 100}}
  long:
    prompt:
      text: Does the file hold numbers?
      files: [numbers.txt]
      schema: {type: object, required: [answer], additionalProperties: false, properties: {answer: {enum: ["yes", "no"]}}}
  cut: {prompt: {text: Tell a long story., max_tokens: 3, attempts: 1}}
  blind: {prompt: {text: "What is this?", images: [page.png]}}
`)
	status := modelStatus(u, run.Run)
	mustContain(t, status.Nodes["words"].Results.Text, "Paris")
	mustContain(t, status.Nodes["long"].Results.Text+run.Nodes["long"].Error, `"answer":`)
	mustContain(t, strings.Join(status.Nodes["long"].Notes, "\n"), "overflowed", "cut numbers.txt")
	mustContain(t, run.Nodes["cut"].Error, "cut off after 3 tokens")
	mustContain(t, run.Nodes["blind"].Error, "vision_url")
	mustContain(t, u.Try("doctor").Stdout, "serves chat.gguf, with a context of only 1024 tokens")
}

// The model is too small to use tools well, so this shows only that the server takes the conversation.
func TestRealModelTakesAnAgentsTools(t *testing.T) {
	t.Parallel()
	u := withRealModel(t, "chat.gguf", "")
	id := u.Start("nodes:\n  fix: {agent: {goal: Say hello., max_turns: 2, max_tokens: 64}, read_only: true, allow_failure: true}\n")
	if run := u.Await(id, "succeeded"); run.Nodes["fix.turn-1"].State != "succeeded" || modelStatus(u, id).Usage.Output == 0 {
		t.Errorf("got %+v", run)
	}
}

func TestRealVisionModel(t *testing.T) {
	t.Parallel()
	u := withRealModel(t, "vision.gguf", "projector.gguf")
	u.Write("red.png", plainPicture(t, color.RGBA{R: 255, A: 255}))
	u.Write("green.png", plainPicture(t, color.RGBA{G: 200, A: 255}))
	run := u.Run(0, `nodes:
  look:
    for_each: [red.png, green.png]
    prompt:
      text: What color is this image?
      images: ["${{ item }}"]
      schema: {type: object, required: [color], additionalProperties: false, properties: {color: {type: string}}}
  agree:
    needs: [look]
    when: nodes.look.results.map(r, r.json.color) == ["red", "green"]
    run: "true"
`)
	if run.Nodes["agree"].State != "succeeded" {
		t.Errorf("got %+v", run)
	}
}
