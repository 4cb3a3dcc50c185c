version: "2"

run:
  timeout: 30m
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - mirror
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Imports run one way: config, sandbox, memory, workflows <- activities <- workers <- starter.
      # Tests may import anything.
      rules:
        config:
          list-mode: lax
          files: ["${base-path}/config/**", "!$test"]
          allow: [autonomic/config]
          deny: &stands-alone
            - { pkg: autonomic/, desc: this folder imports nothing of ours outside itself }
        sandbox:
          list-mode: lax
          files: ["${base-path}/sandbox/**", "!$test"]
          allow: [autonomic/sandbox]
          deny: *stands-alone
        memory:
          list-mode: lax
          files: ["${base-path}/memory/**", "!$test"]
          allow: [autonomic/memory]
          deny: *stands-alone
        workflows:
          list-mode: lax
          files: ["${base-path}/workflows/**", "!$test"]
          allow: [autonomic/workflows]
          deny: *stands-alone
        activities:
          files: ["${base-path}/activities/**", "!$test"]
          deny:
            - { pkg: autonomic/workers, desc: workers wire activities }
            - &starter { pkg: autonomic/starter, desc: only the main program imports the command line }
            - &test { pkg: autonomic/test, desc: only tests import test support }
        workers:
          files: ["${base-path}/workers/**", "!$test"]
          deny: [*starter, *test]
        starter:
          files: ["${base-path}/starter/**", "!$test"]
          deny: [*test]
        no-temporal:
          files:
            - "${base-path}/config/**"
            - "${base-path}/sandbox/**"
            - "${base-path}/memory/**"
            - "${base-path}/workflows/graph/**"
            - "${base-path}/activities/*/**"
          deny:
            - { pkg: go.temporal.io, desc: capabilities are plain Go behind a thin adapter }
    errorlint:
      errorf: false # %v is how an error is kept out of the chain on purpose
    gocritic:
      disabled-checks: [ifElseChain, appendAssign]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-declaration
    staticcheck:
      # Messages for users may begin with a proper name or end in a question mark.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1020, -ST1021, -ST1022, -QF1001, -QF1008]
  exclusions:
    presets: [std-error-handling] # Close, Flush, Remove and printing
    rules:
      - path: _test\.go
        linters: [bodyclose]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
