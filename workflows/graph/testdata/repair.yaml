name: fix-and-push
workspace: worktree
inputs:
  branch: {default: fix-tests}
nodes:
  fetch:
    run: go mod download
    network: [go]
  repair:
    needs: [fetch]
    loop:
      max: 4
      until: nodes.test.exit_code == 0
      nodes:
        test:
          run: go test ./... 2>&1
          allow_failure: true
        propose:
          needs: [test]
          when: nodes.test.exit_code != 0 && pass < 4
          prompt:
            text: "Fix this failure: ${{ nodes.test.stdout }}"
            files: ["*.go"]
            output: patch
        apply:
          needs: [propose]
          patch: nodes.propose.text
  commit:
    needs: [repair]
    when: nodes.repair.passes > 1
    run: git add -A && git commit -m "Fix the failing test"
  ok:
    needs: [commit]
    approval: {for: push, risk: high}
  push:
    needs: [ok]
    run: git push origin "HEAD:refs/heads/$BRANCH"
    env: {BRANCH: "${{ inputs.branch }}"}
    effect: true
    network: [github]
    secrets: [GITHUB_TOKEN]
