package activities

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"autonomic/activities/record"
	"autonomic/sandbox"
	"autonomic/workflows/graph"
)

// draft renders a message's fields, and words them for an approver. It keeps the first error.
type draft struct {
	*step
	in                graph.Scope
	secrets           *sandbox.Masker
	headline, details string
	err               error
}

func (d *draft) fail(err error) {
	if err != nil && d.err == nil {
		d.err = endAs(record.Failed, "%v", err)
	}
}

func (d *draft) render(field *graph.Template) string {
	text, err := field.Render(d.in)
	d.fail(err)
	return text
}

func (d *draft) list(fields graph.Templates) []string {
	texts, err := fields.Render(d.in)
	d.fail(err)
	return texts
}

func (d *draft) show(name, value string) string {
	if value != "" {
		d.details += detail(name, value)
	}
	return value
}

// word is a name or an id, less the line break that ends a command's output.
func (d *draft) word(name string, field *graph.Template) string {
	return d.show(name, strings.TrimSpace(d.secrets.String(d.render(field))))
}

func (d *draft) number(field *graph.Template) int {
	text := strings.TrimSpace(d.render(field))
	number, err := strconv.Atoi(text)
	if err != nil || number < 1 {
		d.fail(fmt.Errorf("number is %q; give that of an issue or a pull request, such as 42", clip(text, 100)))
	}
	return number
}

// prose is text for people to read.
func (d *draft) prose(name string, field *graph.Template) string {
	return d.show(name, d.screen(d.render(field)))
}

// screen masks secrets, and has the validator judge the code blocks.
func (d *draft) screen(text string) string {
	if text = d.secrets.String(text); d.err == nil {
		d.err = d.validated(text, d.validator.CheckMarkdown(text))
	}
	return text
}

// payload is a JSON value with every string screened.
func (d *draft) payload(field *graph.Template) any {
	value, err := field.Value(d.in)
	if d.fail(err); value == nil {
		return nil
	}
	value = d.screenAll(value)
	text, err := json.MarshalIndent(value, "", "  ")
	d.fail(err)
	d.show("json", string(text))
	return value
}

func (d *draft) screenAll(value any) any {
	switch v := value.(type) {
	case string:
		return d.screen(v)
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = d.screenAll(element)
		}
		return list
	case map[string]any:
		object := make(map[string]any, len(v))
		for name, member := range v {
			object[d.screen(name)] = d.screenAll(member)
		}
		return object
	}
	return value
}
