// Package recall holds what memory's tests and benchmark share: a real embedding server, and the LoCoMo questions.
package recall

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"autonomic/memory"
	"autonomic/test/llama"
)

// ModelVariable names the GGUF file that test/embedmodel/convert.py wrote.
const ModelVariable = "AUTONOMIC_TEST_EMBEDDING_MODEL"

// ErrNoModel is Serve's error on a machine without llama-server or the model.
var ErrNoModel = errors.New("needs llama-server on the PATH, and " + ModelVariable + " set to the file that test/embedmodel/convert.py writes")

// Serve starts llama-server on a free loopback port, and returns its address and how to stop it.
func Serve() (url string, stop func(), err error) {
	model := os.Getenv(ModelVariable)
	if _, err := exec.LookPath("llama-server"); err != nil || model == "" {
		return "", nil, ErrNoModel
	}
	return llama.Serve(model, "--embeddings")
}

// Question is a line of queries.jsonl.
type Question struct {
	Project  string   `json:"scope_key"`
	Query    string   `json:"query"`
	Relevant []string `json:"relevant"`
}

// Load imports the folder's facts.jsonl, and returns its queries.jsonl.
func Load(ctx context.Context, store *memory.Store, dir string) ([]Question, error) {
	facts, err := os.Open(filepath.Join(dir, "facts.jsonl"))
	if err != nil {
		return nil, err
	}
	defer facts.Close()
	if _, err := store.Import(ctx, facts.Name(), facts, memory.Keys{}); err != nil {
		return nil, err
	}
	queries, err := os.Open(filepath.Join(dir, "queries.jsonl"))
	if err != nil {
		return nil, err
	}
	defer queries.Close()
	var questions []Question
	for decoder := json.NewDecoder(queries); decoder.More(); {
		var q Question
		if err := decoder.Decode(&q); err != nil {
			return nil, err
		}
		questions = append(questions, q)
	}
	return questions, nil
}

// AtTen is the share of a question's relevant facts among those routed on the default budget, averaged.
func AtTen(ctx context.Context, store *memory.Store, questions []Question) (float64, error) {
	sum := 0.0
	for _, q := range questions {
		routed, err := store.Route(ctx, memory.Keys{Project: q.Project}, q.Query, memory.Budget{})
		if err != nil {
			return 0, err
		}
		if routed.Notice != "" {
			return 0, errors.New(routed.Notice)
		}
		for _, item := range routed.Items {
			if slices.Contains(q.Relevant, item.ID) {
				sum += 1 / float64(len(q.Relevant))
			}
		}
	}
	return sum / float64(len(questions)), nil
}
