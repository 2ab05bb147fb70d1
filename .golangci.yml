version: "2"
run:
  timeout: 18m
linters:
  default: standard
  enable:
    - copyloopvar
    - errname
    - errorlint
    - exhaustive
    - gocritic
    - importas
    - intrange
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    importas:
      no-unaliased: true
      alias:
        - pkg: github.com/nats-io/nats.go/jetstream
          alias: natsjs
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/nats-delayer/delayer
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
