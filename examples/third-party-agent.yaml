name: third-party-agent
description: Runs a coding agent's own CLI in the sandbox, and keeps its work only if you accept the diff.
workspace: worktree
inputs:
  task: {description: What the agent should do}
outputs:
  diff: nodes.diff.stdout
nodes:
  fetch:
    run: go mod download && git rev-parse HEAD
    network: [go]

  work:
    needs: [fetch]
    loop:
      max: 3
      until: nodes.test.exit_code == 0
      nodes:
        agent:
          # The validator never sees what the CLI goes on to run: the sandbox is what holds it.
          # docs/agents.md has these lines for other CLIs.
          run: claude --print --permission-mode acceptEdits --allowedTools Bash ${RESUME:+--continue}
          stdin: |
            ${{ pass == 1 ? inputs.task : "The tests still fail:\n" + previous.nodes.test.stdout }}
          env:
            RESUME: '${{ pass > 1 ? "yes" : "" }}'
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
          read: [~/.local/bin/claude, ~/.local/share/claude] # the CLI, and nothing else of your home
          home: run # its session lasts from pass to pass
          network: ["api.anthropic.com:443"]
          secrets: [ANTHROPIC_API_KEY]
          syscalls: [sockets]
          effect: false # asking a model changes nothing outside, so this may run again after a crash
          protect: [.github]
          timeout: 1h
          idle_timeout: 20m
          limits: {memory_mb: 4096, processes: 512}
        scan:
          description: Holds the run if the agent brought in a vulnerable dependency.
          needs: [agent]
          gate: osv
        test:
          needs: [scan]
          run: go test ./... 2>&1
          timeout: 10m
          allow_failure: true

  diff:
    description: All that changed, with new files and links, whether or not the tests pass.
    needs: [work]
    always: true
    when: nodes.fetch.state == "succeeded"
    run: git add -A && git diff --cached --binary "$BASE"
    env: {BASE: "${{ nodes.fetch.stdout.trim() }}"}
  ok:
    approval:
      for: accept
      message: |
        The tests pass. Approve to keep the agent's work as a commit.
        ${{ nodes.work.nodes.test.stdout }}
  accept:
    description: When the run ends, it names the ref in your repository that holds this commit.
    needs: [work, diff]
    run: git commit -q --allow-empty -F -
    stdin: ${{ inputs.task }}
