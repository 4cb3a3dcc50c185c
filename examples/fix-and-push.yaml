name: fix-and-push
description: Has a model fix the failing tests, then pushes the commit once you approve it.
# The run has a checkout of its own, so your uncommitted files are neither seen nor touched.
workspace: worktree
inputs:
  remote: origin
  branch: fix-tests
defaults:
  # Changing a test or CI is no fix.
  protect: ["*_test.go", testdata, .github]
nodes:
  fetch:
    run: go mod download && git rev-parse HEAD
    network: [go]

  repair:
    needs: [fetch]
    loop:
      max: 6
      until: nodes.push.state == "succeeded" || pass == 1 && nodes.test.exit_code == 0
      nodes:
        comments:
          description: Gathers what you said when you rejected earlier commits.
          run: cat
          stdin: "${{ previous.nodes.comments.stdout }}${{ previous.nodes.ok.comment }}\n"
        propose:
          needs: [comments]
          when: pass > 1
          prompt:
            text: |
              Make the tests pass without changing them. Their last output:
              ${{ previous.nodes.test.stdout }}
              ${{ previous.nodes.apply.state == "failed" ? "Your last edit was refused: " + previous.nodes.apply.error : "" }}
              ${{ nodes.comments.stdout.trim() != "" ? "The reviewer asks: " + nodes.comments.stdout.trim() : "" }}
            files: ["*.go"]
            output: patch
        apply:
          description: Scans any manifest that the edit changes, then applies all of it or none.
          needs: [propose]
          patch: nodes.propose.text
          allow_failure: true
        test:
          needs: [apply]
          when: pass == 1 || nodes.propose.state == "succeeded"
          run: go test ./... 2>&1
          timeout: 10m
          allow_failure: true
        broken:
          description: A timeout, a sandbox denial or a missing compiler is not for the model to fix.
          needs: [test]
          when: nodes.test.exit_code != 0 && nodes.test.error != "exit status 1"
          run: echo "The tests could not run, $WHY" >&2; exit 1
          env: {WHY: "${{ nodes.test.error }}"}
        commit:
          needs: [test]
          when: nodes.test.exit_code == 0 && nodes.apply.state == "succeeded"
          run: |
            git reset -q --soft "$BASE"
            git add -A
            git commit -q -m "Fix the failing tests"
            git rev-parse HEAD
          env: {BASE: "${{ nodes.fetch.stdout.trim() }}"}
        ok:
          needs: [commit]
          approval:
            for: push
            risk: high
            message: |
              The tests pass. Reject with a comment to have the model try again.
              ${{ nodes.test.stdout }}
          allow_failure: true
        dropped:
          description: A rejection with no comment ends the run.
          needs: [ok]
          when: nodes.ok.state == "rejected" && nodes.ok.comment == ""
          run: echo "Rejected, with nothing for the model to go on" >&2; exit 1
        push:
          description: The only step with the token and GitHub. It runs in a microVM.
          run: git push "$REMOTE" "$COMMIT:refs/heads/$BRANCH"
          needs: [commit]
          env:
            REMOTE: ${{ inputs.remote }}
            BRANCH: ${{ inputs.branch }}
            COMMIT: ${{ nodes.commit.stdout.trim() }}
          network: [github]
          secrets: [GITHUB_TOKEN]

  gave-up:
    description: Leaves you the last diff and test log.
    needs: [repair]
    always: true
    when: nodes.repair.state == "failed"
    run: git add --intent-to-add . && git diff "$BASE" && cat
    env: {BASE: "${{ nodes.fetch.stdout.trim() }}"}
    stdin: ${{ nodes.repair.nodes.test.stdout }}
