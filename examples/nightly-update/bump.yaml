name: bump
description: Update one Go module in a checkout of its own, and open or refresh its pull request
workspace: worktree

inputs:
  repo:
  base:
  module:
  version:
  findings: {type: list, description: What the gate found before the update}

outputs:
  news: >-
    ${{ nodes.bump.state == "skipped" ? ""
      : inputs.module + " " + inputs.version + (
          nodes.check.state != "succeeded" ? " did not pass the dependency gate"
        : nodes.test.state != "succeeded" ? " breaks the tests"
        : ": " + nodes.pull.url) }}

nodes:
  # Only a model reads memory. Without one, the version is just tried again.
  recall:
    prompt:
      context: ${{ inputs.module }} ${{ inputs.version }} broke the tests
      text: Does a remembered fact say that exactly ${{ inputs.module }} ${{ inputs.version }} broke the tests?
      schema: {type: object, properties: {broke: {type: boolean}}, required: [broke]}
    allow_failure: true

  # This reaches only your module proxy, and runs none of the code that it fetches.
  bump:
    needs: [recall]
    when: nodes.recall.state != "succeeded" || !nodes.recall.json.broke
    run: |
      go get "$MODULE@$VERSION"
      go mod tidy
      git add --all
      git commit --quiet --message "Update $MODULE to $VERSION"
    env: {MODULE: "${{ inputs.module }}", VERSION: "${{ inputs.version }}"}
    network: [go]

  # A new finding holds this update and asks a person. With no answer, it is dropped.
  check:
    needs: [bump]
    gate: osv
    timeout: 10m
    allow_failure: true

  # The new code first runs here: offline, and unable to change what is pushed.
  test:
    needs: [check]
    when: nodes.check.state == "succeeded"
    run: go test ./... 2>&1
    read_only: true
    timeout: 30m
    allow_failure: true

  note:
    needs: [test]
    when: nodes.test.state == "failed" && nodes.test.exit_code == 1
    remember:
      text: ${{ inputs.module }} ${{ inputs.version }} broke the tests
      expires_in: 30d

  # One branch for each module, so a later night refreshes the same pull request.
  push:
    needs: [test]
    when: nodes.test.state == "succeeded"
    run: git push --quiet --force origin "HEAD:refs/heads/$BRANCH"
    env:
      BRANCH: &branch update/${{ inputs.module.replace("/", "-") }}
    network: [github]
    secrets: [GITHUB_TOKEN]
    sandbox: seccomp # an effect otherwise gets a microVM

  pull:
    needs: [push]
    github:
      repo: ${{ inputs.repo }}
      action: pull_request
      head: *branch
      base: ${{ inputs.base }}
      title: Update ${{ inputs.module }} to ${{ inputs.version }}
      labels: [dependencies]
      body: |
        The tests pass with this version.

        ${{ inputs.findings
              .filter(f, !nodes.check.findings.exists(now, now.id == f.id && now.name == f.name))
              .map(f, "- Mends " + f.id + " (" + f.severity + ") in " + f.name + ", first fixed in " + f.fixed)
              .join("\n") }}
