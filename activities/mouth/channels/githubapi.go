package channels

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/google/go-github/v93/github"
)

const maxAPIAnswer = 16 << 20

// APICall is any call below the repository.
type APICall struct {
	// Method defaults to GET.
	Method string
	// Path is relative to the repository, or starts with /repos/OWNER/NAME.
	Path string
	// JSON is the request body, or nil.
	JSON any
	// Methods are those that the author allows. None means GET alone.
	Methods []string
}

// API makes a general call. A GET of a list returns all its pages, unless the
// path chooses a page or a page size. Other methods are sent at most once.
func (g *GitHub) API(ctx context.Context, call APICall) (GitHubResult, error) {
	method, err := call.allowedMethod()
	if err != nil {
		return GitHubResult{}, err
	}
	target, err := repoURL(g.owner+"/"+g.repo, call.Path)
	if err != nil {
		return GitHubResult{}, err
	}
	query := target.Query()
	attempt, allPages := atMostOnce, false
	if method == http.MethodGet {
		attempt, allPages = persist, !query.Has("page") && !query.Has("per_page")
	}
	if allPages {
		query.Set("per_page", strconv.Itoa(githubPageSize))
	}
	earlier := []any{}
	for room := maxAPIAnswer; ; {
		target.RawQuery = query.Encode()
		var (
			body     []byte
			response *github.Response
		)
		if err := attempt(ctx, func() (err error) {
			body, response, err = g.fetch(ctx, method, target.String(), call.JSON, room)
			return err
		}); err != nil {
			return GitHubResult{}, err
		}
		if room -= len(body); room < 0 {
			return GitHubResult{}, fmt.Errorf("GitHub's answer is over %d MiB; narrow the query or set per_page", maxAPIAnswer>>20)
		}
		answer := decodeAnswer(body)
		list, isList := answer.([]any)
		if !isList {
			return describe(body, answer), nil
		}
		earlier = append(earlier, list...)
		// Only the position is taken from the Link header, never its address.
		switch {
		case allPages && response.NextPage != 0:
			query.Set("page", strconv.Itoa(response.NextPage))
		case allPages && response.After != "":
			query.Set("after", response.After)
		default:
			return GitHubResult{JSON: earlier}, nil
		}
	}
}

func (g *GitHub) fetch(ctx context.Context, method, target string, payload any, limit int) ([]byte, *github.Response, error) {
	request, err := g.client.NewRequest(ctx, method, target, payload)
	if err != nil {
		return nil, nil, err
	}
	response, err := g.client.BareDo(request)
	if queued, ok := errors.AsType[*github.AcceptedError](err); ok {
		return queued.Raw, response, nil
	}
	if err != nil {
		return nil, nil, g.explain("call the API", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, int64(limit)+1))
	return body, response, g.explain("read the answer", err)
}

// decodeAnswer keeps ids exact, and gives what is not JSON as text.
func decodeAnswer(body []byte) (answer any) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if len(body) > 0 && (!json.Valid(body) || decoder.Decode(&answer) != nil) {
		return string(body)
	}
	return answer
}

func describe(body []byte, answer any) GitHubResult {
	var ids struct {
		Number int    `json:"number"`
		ID     int64  `json:"id"`
		URL    string `json:"html_url"`
	}
	_ = json.Unmarshal(body, &ids) // Many answers have none of these.
	return GitHubResult{Number: ids.Number, ID: ids.ID, URL: ids.URL, JSON: answer}
}

func (c APICall) allowedMethod() (string, error) {
	method, allowed := strings.ToUpper(c.Method), c.Methods
	if method == "" {
		method = http.MethodGet
	}
	if len(allowed) == 0 {
		allowed = []string{http.MethodGet}
	}
	if !slices.ContainsFunc(allowed, func(m string) bool { return strings.EqualFold(m, method) }) {
		return "", fmt.Errorf("method %q is not among this node's methods %v; list it there to allow it", method, allowed)
	}
	return method, nil
}

// repoURL resolves path against the API's root, refusing all that could leave the repository.
func repoURL(repo, path string) (*url.URL, error) {
	outside := fmt.Errorf("path %q is not inside %s; write it relative to the repository, such as \"releases/latest\"", path, repo)
	given, err := url.Parse("/" + strings.TrimPrefix(path, "/"))
	if err != nil || given.Host != "" || strings.Contains(given.Path, "//") || strings.Contains(path, "#") {
		return nil, outside
	}
	if _, err := url.ParseQuery(given.RawQuery); err != nil {
		return nil, fmt.Errorf("path %q has a malformed query: %w", path, err)
	}
	for segment := range strings.SplitSeq(given.Path, "/") {
		// A percent sign left after decoding could be decoded again by a proxy.
		name, _, _ := strings.Cut(segment, ";")
		if name == "." || name == ".." || strings.ContainsAny(segment, `\%`) || strings.ContainsFunc(segment, unicode.IsControl) {
			return nil, outside
		}
	}
	root, below := "repos/"+repo, given.EscapedPath()
	if strings.HasPrefix(below, "/repos/") {
		if !strings.HasPrefix(strings.ToLower(below)+"/", "/"+strings.ToLower(root)+"/") {
			return nil, outside
		}
		below = below[len(root)+1:]
	}
	target, err := url.Parse(root + strings.TrimSuffix(below, "/"))
	if err != nil {
		return nil, outside
	}
	target.RawQuery = given.RawQuery
	return target, nil
}
