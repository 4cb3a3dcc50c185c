package embedding

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func ask(t *testing.T, path string, handler http.HandlerFunc) ([][]float32, error) {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	client, err := New(server.URL+path, "m", "key")
	if err != nil {
		t.Fatal(err)
	}
	return client.Embed(t.Context(), []string{"a", "b"})
}

func TestEverySpellingOfTheAddress(t *testing.T) {
	for _, path := range []string{"", "/", "/v1", "/v1/", "/v1/embeddings"} {
		vectors, err := ask(t, path, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/v1/embeddings" && r.Header.Get("Authorization") == "Bearer key" {
				fmt.Fprint(w, `{"data": [{"index": 1, "embedding": [2]}, {"index": 0, "embedding": [1]}]}`)
			}
		})
		if got := fmt.Sprint(vectors, err); got != "[[1] [2]] <nil>" {
			t.Errorf("%q: got %s", path, got)
		}
	}
}

func TestOnlyARefusalBlamesTheText(t *testing.T) {
	for _, reply := range []struct {
		status  int
		body    string
		refusal bool
	}{
		{500, "input is too large to process", true},
		{400, "too long", true},
		{503, "Loading model", false},
		{401, "", false},
		{200, `[{"embedding": [[1]]}]`, false},
		{200, `{"data": [{"index": 0, "embedding": [1]}]}`, false},
		{200, `{"data": [{"index": 0, "embedding": [1]}, {"index": 1, "embedding": [1, 2]}]}`, false},
	} {
		_, err := ask(t, "", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(reply.status)
			fmt.Fprint(w, reply.body)
		})
		if err == nil || errors.Is(err, ErrRefused) != reply.refusal {
			t.Errorf("%+v gave %v", reply, err)
		}
	}
}

func TestFactsDoNotFollowARedirect(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer elsewhere.Close()
	if _, err := ask(t, "", http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP); err == nil {
		t.Error("a redirect counted as an answer")
	}
}
