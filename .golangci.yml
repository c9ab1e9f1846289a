version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allow-types-before: "*testing.T,testing.TB"
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-naming
    testifylint:
      disable:
        # Whether a test can go on after a failed check is its author's call.
        - require-error
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Errors that reach users are whole sentences.
      - linters: [staticcheck]
        text: "ST1005:"
      # These fields are deprecated only for other modules.
      - linters: [staticcheck]
        text: "SA1019: .*only (the daemon|a node) "

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
