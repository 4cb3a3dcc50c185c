package test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/standin/fault"
	"autonomic/test/standin/model"
)

// withModel is a user whose model gives these replies.
func withModel(t *testing.T, replies ...model.Reply) (*harness.User, *model.Server) {
	t.Helper()
	u, server := harness.New(t), model.Start(t, replies...)
	u.Configure(server.Config())
	return u, server
}

// modelReport is what a run's status says of its models.
type modelReport struct {
	Usage modelUsage
	Nodes map[string]struct {
		Notes   []string
		Usage   modelUsage
		Results struct{ Text, Diff string }
	}
}

type modelUsage struct {
	Input  int `json:"input_tokens"`
	Output int `json:"output_tokens"`
}

func modelStatus(u *harness.User, id string) (report modelReport) {
	u.JSON(0, &report, "status", id)
	return report
}

func mustLack(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, bad := range unwanted {
		if strings.Contains(text, bad) {
			t.Errorf("want no %q in:\n%.3000s", bad, text)
		}
	}
}

// modelCalls returns the requests that were answered, which must be this many.
func modelCalls(t *testing.T, server *model.Server, want int) []model.Request {
	t.Helper()
	requests := server.Requests()
	if len(requests) != want {
		t.Fatalf("the model was called %d times, want %d", len(requests), want)
	}
	return requests
}

func TestModelTextStaysText(t *testing.T) {
	t.Parallel()
	const said = "it's \"quoted\"\n$(touch marker) `touch marker` \n"
	u, _ := withModel(t, model.Reply{Text: said, Reasoning: "let me think"})
	run := u.Run(0, `nodes:
  ask: {prompt: Say something}
  use:
    needs: [ask]
    run: printf %s "$SAID" >env; cat >stdin
    env: {SAID: "${{ nodes.ask.text }}"}
    stdin: ${{ nodes.ask.text }}
`)
	if u.Read("env") != said || u.Read("stdin") != said || u.Shell("ls") != "env\nstdin" {
		t.Errorf("got %q and %q in %s", u.Read("env"), u.Read("stdin"), u.Shell("ls"))
	}
	status := modelStatus(u, run.Run)
	if want := len(said)/4 + 1; status.Usage.Output != want || status.Nodes["ask"].Usage != status.Usage {
		t.Errorf("want %d output tokens for the node and the run, got %+v", want, status)
	}
}

func TestModelIsAskedAgainForUsableJSON(t *testing.T) {
	t.Parallel()
	replies := []model.Reply{
		model.Say("Sure! There are three."), {Text: `{"count": 1}`, Finish: "length"}, model.Say(`{"count": "two"}`),
		{Text: "<think>{\"count\": 4}</think>\n```json\n{\"count\": 3}\n```", Plain: true},
	}
	const flow = `nodes:
  ask:
    prompt:
      text: How many?
      %s
      schema: {type: object, required: [count], properties: {count: {type: integer}}}
  use: {needs: [ask], run: echo "$N", env: {N: "${{ nodes.ask.json.count + 1 }}"}}
`
	u, server := withModel(t, replies...)
	if run := u.Run(0, fmt.Sprintf(flow, "")); run.Nodes["use"].Stdout != "4\n" {
		t.Errorf("got %+v", run)
	}
	requests := modelCalls(t, server, 4)
	mustContain(t, requests[0].Body, `"response_format":{"json_schema":{"name":"answer","schema":{"type":"object"`)
	mustContain(t, requests[0].Text(), `"required":["count"]`)
	for i, want := range []string{"not one JSON value", "cut off", "integer"} {
		mustContain(t, requests[i+1].Last(), want)
	}

	server.Script(replies...)
	run := u.Run(1, fmt.Sprintf(flow, "attempts: 2"))
	if modelCalls(t, server, 6); run.Nodes["use"].State != "skipped" {
		t.Errorf("got %+v", run)
	}
	u.Exits(0, "retry", run.Run) // it needs new replies, not the two that failed
	u.Await(run.Run, "succeeded")
	modelCalls(t, server, 8)
}

const modelRegenerates = `nodes:
  write: {prompt: {text: Greet the world, output: command}}
  do:
    needs: [write]
    exec: nodes.write.text
    on_reject: {prompt: "Mend it: ${{ rejection }}", max: 2}
`

// modelPipesToShell would be harmless if it were run.
const modelPipesToShell = "echo 'touch marker' | sh"

func TestModelRegeneratesRejectedCode(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Say(modelPipesToShell), model.Say(modelPipesToShell), model.Say("Here:\n```sh\necho hello\n```"))
	run := u.Run(0, modelRegenerates)
	if run.Nodes["do"].Stdout != "hello\n" {
		t.Errorf("got %+v", run)
	}
	mustContain(t, modelCalls(t, server, 3)[1].Last(), "Greet the world", modelPipesToShell, "Mend it: pipe")
	mustContain(t, u.Exits(0, "logs", run.Run).Stdout, "rejected (pipe", "regeneration 2 of 2")

	server.Script(model.Say(modelPipesToShell), model.Say(modelPipesToShell), model.Say(modelPipesToShell))
	mustContain(t, u.Run(1, modelRegenerates).Nodes["do"].Error, "after 2 regenerations", "rejected")
	if modelCalls(t, server, 6); u.Shell("ls") != "" {
		t.Error("rejected code ran")
	}
}

func TestModelRegenerationIsWhatIsApproved(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Say(modelPipesToShell), model.Say("echo hello"))
	id := u.Start(modelRegenerates + "  ok: {approval: {for: do}}\n")
	request := u.Request(id)
	mustContain(t, request.Action, "echo hello")
	u.Crash()
	u.Exits(0, "approve", request.Request)
	if run := u.Await(id, "succeeded"); run.Nodes["do"].Stdout != "hello\n" {
		t.Errorf("got %+v", run)
	}
	modelCalls(t, server, 2)
}

func TestModelCallsAreNotPaidForTwice(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Say("no JSON here"), model.Reply{Text: `{"streamed": 1}`, Hold: make(chan struct{})}, model.Say(`{"a": 1}`))
	id := u.Start(`nodes:
  ask: {prompt: {text: JSON please, output: json}}
  then: {needs: [ask], run: test -f mended}
`)
	u.Eventually("the first words in the log", func() bool {
		return strings.Contains(u.Try("logs", id, "ask", "--follow=false").Stdout, `{"streamed":`)
	})
	u.Crash()
	u.Up()
	u.Await(id, "failed")
	mustContain(t, modelCalls(t, server, 3)[2].Text(), "no JSON here")
	u.Write("mended", "")
	u.Exits(0, "retry", id)
	u.Await(id, "succeeded")
	modelCalls(t, server, 3)
}

func TestModelPromptIsFittedAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Say("ok"))
	server.Window = 2048
	u.Secret("DECLARED", "declared-secret-value")
	u.Secret("OTHER", "another-secret-value")
	u.Secret("LLM_API_KEY", "the-endpoint-key")
	u.Write("notes.txt", "keys: declared-secret-value another-secret-value the-endpoint-key\n")
	u.Write("large.txt", strings.Repeat("filler\n", 100_000))
	u.Write(".hidden.txt", "hidden words")
	u.Write("../outside", "outside words")
	u.Shell("ln -s ../outside link.txt")
	run := u.Run(0, `nodes:
  big:
    for_each: [a, b, c]
    run: echo "start of $NAME $DECLARED"; head -c 1000000 /dev/zero | tr '\0' x; echo "end of $NAME"
    env: {NAME: "${{ item }}"}
    secrets: [DECLARED]
  ask:
    needs: [big]
    prompt:
      text: "Compare ${{ nodes.big[0].stdout }} with ${{ nodes.big[1].stdout }} and ${{ nodes.big[2].stdout }}, briefly."
      files: ["*.txt"]
`)
	request := modelCalls(t, server, 1)[0]
	mustContain(t, request.Text(), "start of a", "end of a", "end of c", ", briefly.", "keys: *** *** ***", "large.txt (only its start)")
	mustLack(t, request.Body, "secret-value", "endpoint-key", "outside words", "hidden words")
	mustContain(t, request.Header.Get("Authorization"), "Bearer the-endpoint-key")
	mustContain(t, strings.Join(modelStatus(u, run.Run).Nodes["ask"].Notes, "\n"), "cut nodes.big[1].stdout", "cut large.txt", "overflowed", "link.txt")

	for _, name := range []string{"../outside", "link.txt", filepath.Join(u.Home, "secrets", "OTHER")} {
		run := u.Run(1, fmt.Sprintf("nodes:\n  ask: {prompt: {text: Read it, files: [%q]}}\n", name))
		mustContain(t, run.Nodes["ask"].Error, "outside the workspace")
	}
	modelCalls(t, server, 1)
}

func TestModelIsLeftRoomToAnswer(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Reply{Text: "It is", Finish: "length"}, model.Say("It is filler."))
	server.Fail(model.Completions, fault.Fault{
		Status: http.StatusBadRequest, Body: "This model's maximum context length is 8192 tokens. However, you requested 9096 (5000 in the messages, 4096 in the completion).",
	})
	u.Write("large.txt", strings.Repeat("filler\n", 3000))
	u.Run(0, "nodes:\n  ask: {prompt: {text: Sum it up, files: [large.txt]}}\n")
	requests := modelCalls(t, server, 2)
	if first, second := len(requests[0].Text()), len(requests[1].Text()); requests[0].MaxTokens != 2048 || second > first*4/5 {
		t.Errorf("asked for %d tokens, with %d bytes and then %d", requests[0].MaxTokens, first, second)
	}
}

func TestModelEndpointFaults(t *testing.T) {
	t.Parallel()
	u, server := withModel(t, model.Reply{Text: "half an answer", Break: true}, model.Say("a whole answer"))
	u.Configure(server.Config() + "retry_seconds = 1\n")
	const flow = "nodes:\n  ask: {prompt: Hello}\n"
	server.Fail(model.Completions, model.Loading)
	if text := modelStatus(u, u.Run(0, flow).Run).Nodes["ask"].Results.Text; text != "a whole answer" {
		t.Errorf("got %q", text)
	}
	server.Fail(model.Completions, fault.Fault{Status: http.StatusUnauthorized})
	mustContain(t, u.Run(1, flow).Nodes["ask"].Error, server.URL, "401", "LLM_API_KEY")
	server.SetDown(true)
	mustContain(t, u.Run(1, flow).Nodes["ask"].Error, server.URL, "503")
	mustContain(t, u.Try("doctor").Stdout, server.URL+" answered 503")
}

func plainPicture(t *testing.T, fill color.Color) string {
	t.Helper()
	picture := image.NewRGBA(image.Rect(0, 0, 64, 64))
	draw.Draw(picture, picture.Bounds(), image.NewUniform(fill), image.Point{}, draw.Src)
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, picture); err != nil {
		t.Fatal(err)
	}
	return encoded.String()
}

func TestModelVisionVerdict(t *testing.T) {
	t.Parallel()
	const flow = `nodes:
  look:
    prompt:
      text: Is the page whole?
      images: ["shots/*.png"]
      schema: {type: object, required: [ok], properties: {ok: {type: boolean}}}
  alarm: {needs: [look], when: "!nodes.look.json.ok", run: echo broken}
`
	u, chat := withModel(t)
	eyes := model.Start(t, model.Say(`{"ok": false}`))
	u.Configure(chat.Config() + fmt.Sprintf("vision_url = %q\nvision_model = \"eyes\"\n", eyes.URL))
	u.Secret("LLM_API_KEY", "only-for-the-chat-endpoint")
	mustContain(t, u.Run(1, flow).Nodes["look"].Error, "matches no file")
	picture := plainPicture(t, color.White)
	u.Write("shots/home.png", picture)
	if run := u.Run(0, flow); run.Nodes["alarm"].Stdout != "broken\n" || chat.Count("") != 0 {
		t.Errorf("got %+v, and %d requests to the chat endpoint", run, chat.Count(""))
	}
	request := modelCalls(t, eyes, 1)[0]
	mustContain(t, request.Body, `"model":"eyes"`, "data:image/png;base64,"+base64.StdEncoding.EncodeToString([]byte(picture)))
	mustLack(t, request.Header.Get("Authorization"), "Bearer")
}
