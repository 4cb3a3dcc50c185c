name: nightly-update
description: Each night, open a tested pull request for each Go module that has a newer version

# In a clone of the repository:
#   autonomic schedule add nightly-update.yaml --input repo=OWNER/NAME
# It needs the secrets GITHUB_TOKEN and SLACK_BOT_TOKEN, and Postgres for memory.

schedule: {cron: "30 3 * * *", timezone: UTC}
workspace: worktree
scan: new # or a known vulnerability would hold the very run that mends it

inputs:
  repo: {description: The repository on GitHub as OWNER/NAME}
  base: main
  channel: "#dependencies"

nodes:
  # Start from what is published, and not from whatever is checked out here.
  sync:
    run: git fetch --quiet origin "refs/heads/$BASE" && git checkout --quiet --detach FETCH_HEAD
    env: {BASE: "${{ inputs.base }}"}
    network: [github]
    secrets: [GITHUB_TOKEN]
    effect: false
    retry: {max: 3, backoff: 10s} # a laptop that has just woken may have no network yet

  before:
    needs: [sync]
    gate: osv

  list:
    needs: [before]
    run: go list -m -u -f '{{if and .Update (not .Indirect)}}{{.Path}} {{.Update.Version}}{{end}}' all
    network: [go]

  update:
    needs: [list]
    for_each: nodes.list.stdout.lines()
    max_parallel: 2
    workflow: nightly-update/bump.yaml
    with:
      repo: ${{ inputs.repo }}
      base: ${{ inputs.base }}
      module: ${{ item.split(" ")[0] }}
      version: ${{ item.split(" ")[1] }}
      findings: ${{ nodes.before.findings }}

  summary:
    needs: [update]
    always: true
    when: >-
      nodes.update.state != "skipped"
      && nodes.update.results.exists(r, r.state != "succeeded" || r.outputs.news != "")
    slack:
      channel: ${{ inputs.channel }}
      text: |-
        Dependency updates for ${{ inputs.repo }}:
        ${{ nodes.update.results
              .map(r, r.state == "succeeded" ? r.outputs.news : "An update failed: " + r.error)
              .filter(line, line != "").join("\n") }}

  alarm:
    needs: [list]
    always: true
    when: nodes.list.state != "succeeded"
    slack:
      channel: ${{ inputs.channel }}
      text: The updates for ${{ inputs.repo }} could not be listed. See `autonomic status ${{ run.id }}`.
