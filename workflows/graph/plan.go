package graph

import "cmp"

// PlanFor gives the plan of an exec node, or of one call of an agent, once its code is known.
func (n *Node) PlanFor(facts Facts) Plan {
	plan := Plan{Programs: facts.Programs, Retries: n.Retry.Max}
	switch {
	case n.Kind.Outbound():
		plan.EffectWhy = "it calls " + string(n.Kind)
	case n.own.effect != nil && *n.own.effect:
		plan.EffectWhy = "it says so"
	case n.own.effect != nil || !n.Kind.Sandboxed():
	case facts.Publisher != "":
		plan.EffectWhy = "it runs " + facts.Publisher
	default:
		plan.EffectWhy = n.reach
	}
	plan.Effect = plan.EffectWhy != ""
	if plan.Effect && !n.own.retry {
		plan.Retries = 0
	}
	if n.Kind.Sandboxed() {
		plan.Sandbox = n.own.level
		if plan.Effect && !n.own.sandbox {
			plan.Sandbox = SandboxFirecracker
		}
	}
	return plan
}

func (d *decoder) plan(n *Node) {
	n.own.level = cmp.Or(n.own.level, d.options.DefaultSandbox, SandboxSeccomp)
	if len(n.Secrets) > 0 && len(n.Network) > 0 {
		n.reach = "it has both secrets and network"
	}
	for _, grant := range n.Network {
		if d.options.IsPreset == nil || !d.options.IsPreset(grant) {
			n.reach = "it may reach " + grant
			break
		}
	}
	var facts Facts
	if n.Kind == KindRun && d.options.Inspect != nil {
		facts = d.options.Inspect(n.Run)
	}
	n.Plan = n.PlanFor(facts)
}
