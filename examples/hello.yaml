name: hello
description: A first look at the sandbox, the validator and an approval

nodes:
  # Your own toolchain works in the sandbox. Your home folder and the network are not there.
  build:
    run: |
      cd "$(mktemp -d)"
      if command -v cc >/dev/null; then
        echo 'int puts(const char *); int main(void) { puts("hello from C"); }' >hello.c
        cc -o hello hello.c
        ./hello
      else
        python3 -c 'print("hello from Python")'
      fi

  # This stands in for a model. What it suggests hides its code, so `attempt` is refused.
  suggest:
    needs: [build]
    run: echo 'echo ZWNobyBoaWRkZW4= | base64 -d | bash'
  attempt:
    needs: [suggest]
    exec: nodes.suggest.stdout
    allow_failure: true

  # An approval waits for ever unless it has a timeout. With allow_failure, a no only skips `ship`.
  ok:
    approval: {for: ship, risk: low, message: This is a demonstration. Answer within two minutes.}
    timeout: 2m
    allow_failure: true
  ship:
    needs: [attempt]
    run: echo shipped
