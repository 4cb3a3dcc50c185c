// Package github is a stand-in for the REST API of a GitHub Enterprise Server with one repository.
package github

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"

	"autonomic/test/standin/fault"
)

// What the server holds and accepts.
const (
	Token = "ghp_standin0123456789"
	Repo  = "acme/shop"
	// Root is the path of the repository, for naming calls in a fault plan.
	Root = "/api/v3/repos/" + Repo
)

// Item is a pull request, an issue, a comment or a release.
type Item struct {
	Kind   string   `json:"-"`
	ID     int      `json:"id"`
	Number int      `json:"number"`
	URL    string   `json:"html_url"`
	State  string   `json:"state"`
	Title  string   `json:"title"`
	Body   string   `json:"body"`
	Draft  bool     `json:"draft"`
	Head   string   `json:"-"`
	Base   string   `json:"-"`
	Labels []string `json:"-"`
	Parent string   `json:"-"`
}

// Server is the stand-in.
type Server struct {
	fault.Plan
	*httptest.Server

	mu    sync.Mutex
	items []*Item
}

// Start serves on a loopback port until Close.
func Start() *Server {
	s := &Server{}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+Root, func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, map[string]any{"id": 1, "full_name": Repo, "default_branch": "main"})
	})
	for _, path := range []string{"/{kind}", "/issues/{parent}/{kind}"} {
		mux.HandleFunc("GET "+Root+path, s.list)
		mux.HandleFunc("POST "+Root+path, s.create)
	}
	mux.HandleFunc("PATCH "+Root+"/pulls/{number}", s.change(func(item *Item, r *http.Request) (any, error) {
		return item, json.NewDecoder(r.Body).Decode(item)
	}))
	mux.HandleFunc("POST "+Root+"/issues/{number}/labels", s.change(func(item *Item, r *http.Request) (any, error) {
		var labels []string
		err := json.NewDecoder(r.Body).Decode(&labels)
		item.Labels = slices.Compact(slices.Sorted(slices.Values(append(item.Labels, labels...))))
		return []any{}, err
	}))
	s.Server = s.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+Token {
			answer(w, http.StatusUnauthorized, map[string]string{"message": "Bad credentials"})
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		mux.ServeHTTP(w, r)
	}))
	return s
}

// Items returns what exists of a kind: pulls, issues, comments or releases.
func (s *Server) Items(kind string) []Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	var items []Item
	for _, item := range s.items {
		if item.Kind == kind {
			items = append(items, *item)
		}
	}
	return items
}

// CloseItem closes a pull request or an issue.
func (s *Server) CloseItem(number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[number-1].State = "closed"
}

func (s *Server) list(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	state, head, base := cmp.Or(query.Get("state"), "open"), query.Get("head"), query.Get("base")
	found := []*Item{}
	for _, item := range s.items {
		if item.Kind == r.PathValue("kind") && item.Parent == r.PathValue("parent") &&
			(state == "all" || state == item.State) && (base == "" || base == item.Base) &&
			(!strings.Contains(head, ":") || head == "acme:"+item.Head) {
			found = append(found, item)
		}
	}
	if r.PathValue("parent") == "" {
		slices.Reverse(found)
	}
	size, _ := strconv.Atoi(cmp.Or(query.Get("per_page"), "30"))
	page, _ := strconv.Atoi(cmp.Or(query.Get("page"), "1"))
	size = min(size, 100)
	if page*size < len(found) {
		query.Set("page", strconv.Itoa(page+1))
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?%s>; rel="next"`, s.URL, r.URL.Path, query.Encode()))
	}
	answer(w, http.StatusOK, found[min((page-1)*size, len(found)):min(page*size, len(found))])
}

func (s *Server) create(w http.ResponseWriter, r *http.Request) {
	var in struct {
		Title, Body, Head, Base string
		Draft                   bool
		Labels                  []string
	}
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
		invalid(w, err.Error())
		return
	}
	kind, number := r.PathValue("kind"), len(s.items)+1
	if kind == "pulls" && in.Head == in.Base {
		invalid(w, "No commits between "+in.Base+" and "+in.Head)
		return
	}
	if kind == "pulls" && slices.ContainsFunc(s.items, func(i *Item) bool { return i.State == "open" && i.Head == in.Head && i.Base == in.Base }) {
		invalid(w, "A pull request already exists for acme:"+in.Head+".")
		return
	}
	item := &Item{
		Kind: kind, ID: 9000 + number, Number: number, URL: fmt.Sprintf("%s/%s/%s/%d", s.URL, Repo, kind, number), State: "open",
		Title: in.Title, Body: in.Body, Draft: in.Draft, Head: in.Head, Base: in.Base, Labels: in.Labels, Parent: r.PathValue("parent"),
	}
	s.items = append(s.items, item)
	answer(w, http.StatusCreated, item)
}

func (s *Server) change(apply func(*Item, *http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		number, _ := strconv.Atoi(r.PathValue("number"))
		if number < 1 || number > len(s.items) {
			answer(w, http.StatusNotFound, map[string]string{"message": "Not Found"})
		} else if result, err := apply(s.items[number-1], r); err != nil {
			invalid(w, err.Error())
		} else {
			answer(w, http.StatusOK, result)
		}
	}
}

func invalid(w http.ResponseWriter, why string) {
	answer(w, http.StatusUnprocessableEntity, map[string]any{
		"message": "Validation Failed", "errors": []map[string]string{{"code": "custom", "message": why}},
	})
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
