package graph

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Mermaid draws the workflow as a flowchart. states, if any, are node states by dotted id.
func (w *Workflow) Mermaid(states map[string]string) string {
	chart := &chart{states: states, members: map[string][]string{}}
	chart.WriteString("flowchart TD\n")
	chart.draw(w.Graph, "", "  ")
	fills := map[string]string{
		"succeeded": "#c8e6c9", "failed": "#ffcdd2", "rejected": "#ffcdd2", "running": "#bbdefb", "waiting": "#fff3b0",
		"skipped": "#eeeeee", "cancelled": "#eeeeee", "pending": "#ffffff",
	}
	for _, state := range slices.Sorted(maps.Keys(chart.members)) {
		if fill, known := fills[state]; known {
			fmt.Fprintf(chart, "  classDef %s fill:%s,color:#000\n  class %s %[1]s\n", state, fill, strings.Join(chart.members[state], ","))
		}
	}
	return chart.String()
}

type chart struct {
	strings.Builder
	states  map[string]string
	members map[string][]string // by state
	drawn   int
}

func (c *chart) draw(g *Graph, prefix, indent string) {
	// Nodes are numbered, since an id such as "end" or "a--b" is syntax to Mermaid.
	first := c.drawn
	c.drawn += len(g.Nodes)
	name := func(id string) string { return fmt.Sprint("n", first+g.byID[id].index) }
	for _, n := range g.Nodes {
		details := []string{string(n.Kind)}
		if n.Loop != nil {
			details = append(details, fmt.Sprintf("max %d", n.Loop.Max))
		}
		if n.ForEach != nil {
			details = append(details, "for each")
		}
		if n.Effect {
			details = append(details, "effect")
		}
		if state := c.states[prefix+n.ID]; state != "" {
			details, c.members[state] = append(details, state), append(c.members[state], name(n.ID))
		}
		switch detail := strings.Join(details, ", "); {
		case n.Inner() != nil:
			fmt.Fprintf(c, "%ssubgraph %s [\"%s (%s)\"]\n", indent, name(n.ID), n.ID, detail)
			c.draw(n.Inner(), prefix+n.ID+".", indent+"  ")
			fmt.Fprintf(c, "%send\n", indent)
		case n.Kind == KindApproval || n.Kind == KindGate:
			fmt.Fprintf(c, "%s%s{{\"%s<br>%s\"}}\n", indent, name(n.ID), n.ID, detail)
		default:
			fmt.Fprintf(c, "%s%s[\"%s<br>%s\"]\n", indent, name(n.ID), n.ID, detail)
		}
	}
	for _, n := range g.Nodes {
		for _, need := range n.Needs {
			arrow := "-->"
			if slices.Contains(n.Guards, need) {
				arrow = "==>|approves|"
			}
			fmt.Fprintf(c, "%s%s %s %s\n", indent, name(need), arrow, name(n.ID))
		}
		for _, earlier := range n.After {
			fmt.Fprintf(c, "%s%s -.-> %s\n", indent, name(earlier), name(n.ID))
		}
	}
}
