package channels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/go-github/v93/github"
)

const (
	githubPageSize = 100
	// githubBodyLimit is GitHub's 65,536 characters, less room for the mark.
	githubBodyLimit = 65_400
)

// GitHub acts on one repository.
type GitHub struct {
	client      *github.Client
	owner, repo string
}

// GitHubResult identifies what was made or found.
type GitHubResult struct {
	Number int
	ID     int64
	URL    string
	// JSON is the decoded answer to an API call.
	JSON any
}

// PullRequest describes a pull request. An empty Base is the default branch.
type PullRequest struct {
	Title, Body, Head, Base string
	Labels                  []string
	Draft                   bool
}

// NewGitHub returns a client for repo, which is OWNER/NAME. The address is
// that of the API, or just the host of a GitHub Enterprise Server.
func NewGitHub(address, token, repo string) (*GitHub, error) {
	owner, name, _ := strings.Cut(repo, "/")
	if !githubName(owner) || !githubName(name) {
		return nil, fmt.Errorf("repo %q is not of the form OWNER/NAME", repo)
	}
	base, err := url.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("GitHub address: %w", err)
	}
	if base.Host == "github.com" {
		base.Host = "api.github.com"
	}
	client, err := github.NewClient(github.WithHTTPClient(httpClient()), github.WithAuthToken(token),
		github.WithEnterpriseURLs(base.String(), base.String()), github.WithDisableRateLimitCheck())
	return &GitHub{client: client, owner: owner, repo: name}, err
}

// PullRequest opens a pull request, or refreshes the open one with the same head and base.
func (g *GitHub) PullRequest(ctx context.Context, call Call, want PullRequest) (GitHubResult, error) {
	body, err := markedBody(call, want.Body)
	if err != nil {
		return GitHubResult{}, err
	}
	if want.Base == "" {
		if want.Base, err = g.defaultBranch(ctx); err != nil {
			return GitHubResult{}, err
		}
	}
	var pull *github.PullRequest
	// Unlike the other actions this looks first every time, so it needs no Repeat.
	open := func() (err error) {
		if pull, err = g.findPull(ctx, call, want); err != nil {
			return err
		}
		if pull == nil {
			pull, _, err = g.client.PullRequests.Create(ctx, g.owner, g.repo, github.CreatePullRequest{
				Title: &want.Title, Body: &body, Head: want.Head, Base: want.Base, Draft: &want.Draft,
			})
			if !hasStatus(err, http.StatusUnprocessableEntity) {
				return g.explain("open a pull request", err)
			}
			// A duplicate shares its status with every other invalid request.
			if pull, _ = g.findPull(ctx, call, want); pull == nil {
				return g.explain("open a pull request", err)
			}
		}
		if pull.GetState() != "open" {
			return nil
		}
		pull, _, err = g.client.PullRequests.Edit(ctx, g.owner, g.repo, pull.GetNumber(), &github.PullRequest{Title: &want.Title, Body: &body})
		return g.explain("refresh the pull request", err)
	}
	if err = persist(ctx, open); err == nil && len(want.Labels) > 0 {
		err = persist(ctx, func() error {
			_, _, err := g.client.Issues.AddLabelsToIssue(ctx, g.owner, g.repo, pull.GetNumber(), want.Labels)
			return g.explain("label the pull request", err)
		})
	}
	return GitHubResult{Number: pull.GetNumber(), ID: pull.GetID(), URL: pull.GetHTMLURL()}, err
}

// Comment comments on an issue or a pull request.
func (g *GitHub) Comment(ctx context.Context, call Call, number int, text string) (GitHubResult, error) {
	body, err := markedBody(call, text)
	if err != nil {
		return GitHubResult{}, err
	}
	var comment *github.IssueComment
	find := func() (bool, error) {
		comment, err = findMarked(call, g.client.Issues.ListCommentsIter(ctx, g.owner, g.repo, number, &github.IssueListCommentsOptions{
			Since: new(call.Since.Add(-clockSkew)), ListOptions: github.ListOptions{PerPage: githubPageSize},
		}))
		return comment != nil, g.explain("list comments", err)
	}
	err = once(ctx, call, find, func() (err error) {
		comment, _, err = g.client.Issues.CreateComment(ctx, g.owner, g.repo, number, github.IssueCommentRequest{Body: body})
		return g.explain("comment", err)
	})
	return GitHubResult{Number: number, ID: comment.GetID(), URL: comment.GetHTMLURL()}, err
}

// Issue opens an issue.
func (g *GitHub) Issue(ctx context.Context, call Call, title, text string, labels []string) (GitHubResult, error) {
	body, err := markedBody(call, text)
	if err != nil {
		return GitHubResult{}, err
	}
	var issue *github.Issue
	find := func() (bool, error) {
		issue, err = findMarked(call, g.client.Issues.ListByRepoIter(ctx, g.owner, g.repo, &github.IssueListByRepoOptions{
			State: "all", Since: call.Since.Add(-clockSkew), ListOptions: github.ListOptions{PerPage: githubPageSize},
		}))
		return issue != nil, g.explain("list issues", err)
	}
	err = once(ctx, call, find, func() (err error) {
		issue, _, err = g.client.Issues.Create(ctx, g.owner, g.repo, github.CreateIssueRequest{Title: title, Body: &body, Labels: labels})
		return g.explain("open an issue", err)
	})
	return GitHubResult{Number: issue.GetNumber(), ID: issue.GetID(), URL: issue.GetHTMLURL()}, err
}

func (g *GitHub) defaultBranch(ctx context.Context) (branch string, err error) {
	err = persist(ctx, func() error {
		repo, _, err := g.client.Repositories.Get(ctx, g.owner, g.repo)
		branch = repo.GetDefaultBranch()
		return g.explain("read the default branch", err)
	})
	return branch, err
}

// findPull returns the open pull request, or one that this call opened and someone has since closed.
func (g *GitHub) findPull(ctx context.Context, call Call, want PullRequest) (*github.PullRequest, error) {
	head := want.Head
	if !strings.Contains(head, ":") {
		head = g.owner + ":" + head // GitHub ignores a filter that names no owner.
	}
	for pull, err := range g.client.PullRequests.ListIter(ctx, g.owner, g.repo, &github.PullRequestListOptions{
		State: "all", Head: head, Base: want.Base, ListOptions: github.ListOptions{PerPage: githubPageSize},
	}) {
		if err != nil || pull.GetState() == "open" || strings.Contains(pull.GetBody(), call.Mark()) {
			return pull, g.explain("list pull requests", err)
		}
	}
	return nil, nil
}

func findMarked[T interface{ GetBody() string }](call Call, items iter.Seq2[T, error]) (none T, _ error) {
	mark := call.Mark()
	for item, err := range items {
		if err != nil || strings.Contains(item.GetBody(), mark) {
			return item, err
		}
	}
	return none, nil
}

// markedBody puts the mark first, where an unclosed code fence cannot expose it.
func markedBody(call Call, text string) (string, error) {
	if n := utf8.RuneCountInString(text); n > githubBodyLimit {
		return "", fmt.Errorf("the body has %d characters and GitHub takes %d; send a summary", n, githubBodyLimit)
	}
	return "<!-- " + call.Mark() + " -->\n" + text, nil
}

func githubName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyz0123456789-_."
	return strings.Trim(name, ".") != "" && strings.Trim(strings.ToLower(name), allowed) == ""
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*github.ErrorResponse](err)
	return ok && refusal.Response.StatusCode == status
}

// explain sorts a failure into final or passing, and adds the remedy.
func (g *GitHub) explain(doing string, cause error) error {
	if cause == nil {
		return nil
	}
	err := fmt.Errorf("cannot %s in %s/%s: %w", doing, g.owner, g.repo, cause)
	if limit, ok := errors.AsType[*github.RateLimitError](cause); ok {
		return &setback{error: err, wait: throttleWait(limit.Response, time.Until(limit.Rate.Reset.Time))}
	}
	if limit, ok := errors.AsType[*github.AbuseRateLimitError](cause); ok {
		return &setback{error: err, wait: max(time.Second, *cmp.Or(limit.RetryAfter, new(time.Minute)))}
	}
	if _, ok := errors.AsType[*github.RedirectionError](cause); ok {
		return fmt.Errorf("%w; redirects are not followed, so if the repository has moved give its new name", err)
	}
	refusal, ok := errors.AsType[*github.ErrorResponse](cause)
	if !ok {
		return transportSetback(err)
	}
	switch status := refusal.Response.StatusCode; {
	case status >= http.StatusInternalServerError:
		return &setback{error: err, arrived: true}
	case status == http.StatusTooManyRequests, refusal.Response.Header.Get("Retry-After") != "":
		return &setback{error: err, wait: throttleWait(refusal.Response, time.Minute)}
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
		return fmt.Errorf("%w; check the name, and that the secret GITHUB_TOKEN has access", err)
	}
	return err
}

func throttleWait(response *http.Response, otherwise time.Duration) time.Duration {
	wait, err := time.ParseDuration(response.Header.Get("Retry-After") + "s")
	if err != nil {
		wait = otherwise
	}
	return max(wait, time.Second)
}
