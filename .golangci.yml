version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Imports run one way; docs/architecture.md has the order. Each rule names what
      # its packages may import of the router.
      rules:
        shared:
          files: ["${config-path}/pipeline/**", "${config-path}/conf/**", "${config-path}/frontpool/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: pgtandem/router, desc: "only the appliance joins the stages"}
            - {pkg: pgtandem/frontpool, desc: "only the appliance joins the stages"}
            - {pkg: pgtandem/cmd, desc: "commands import the stages"}
        back:
          files: ["${config-path}/router/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: pgtandem/frontpool, desc: "only the appliance joins the stages"}
            - {pkg: pgtandem/cmd, desc: "commands import the stages"}
        grammar:
          files: ["!${config-path}/router/classify/**"]
          list-mode: lax
          deny: [{pkg: github.com/pganalyze, desc: "only classify parses SQL"}]
        pure:
          files: ["${config-path}/router/session/**", "${config-path}/router/plan/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: context, desc: "this package only computes"}
            - {pkg: net, desc: "this package only computes"}
            - {pkg: os, desc: "this package only computes"}
            - {pkg: sync, desc: "this package only computes"}
            - {pkg: time, desc: "this package only computes"}
        relay:
          files: ["${config-path}/router/relay/**", "!$test"]
          list-mode: lax
          allow: [pgtandem/router/plan, pgtandem/router/autoprepare, pgtandem/router/identity, pgtandem/router/notify, pgtandem/router/login, pgtandem/router/session, pgtandem/router/cluster, pgtandem/router/classify, pgtandem/router/catalog, pgtandem/router/topology, pgtandem/router/backend]
          deny: [{pkg: pgtandem/router, desc: "imports run one way"}]
        plan:
          files: ["${config-path}/router/plan/**", "${config-path}/router/autoprepare/**", "!$test"]
          list-mode: lax
          allow: [pgtandem/router/session, pgtandem/router/classify, pgtandem/router/catalog]
          deny: [{pkg: pgtandem/router, desc: "imports run one way"}]
        connections:
          files: ["${config-path}/router/login/**", "${config-path}/router/notify/**", "${config-path}/router/tunnel/**", "!$test"]
          list-mode: lax
          allow: [pgtandem/router/session, pgtandem/router/cluster, pgtandem/router/topology, pgtandem/router/link]
          deny: [{pkg: pgtandem/router, desc: "imports run one way"}]
        cluster:
          files: ["${config-path}/router/cluster/**", "!$test"]
          list-mode: lax
          allow: [pgtandem/router/backend, pgtandem/router/catalog, pgtandem/router/topology, pgtandem/router/link]
          deny: [{pkg: pgtandem/router, desc: "imports run one way"}]
        facts:
          files: ["${config-path}/router/session/**", "${config-path}/router/catalog/**", "${config-path}/router/identity/**", "!$test"]
          list-mode: lax
          allow: [pgtandem/router/classify, pgtandem/router/identity]
          deny: [{pkg: pgtandem/router, desc: "imports run one way"}]
        topology:
          files: ["${config-path}/router/topology/**", "!$test"]
          list-mode: lax
          allow: [pgtandem/router/link]
          deny: [{pkg: pgtandem/router, desc: "imports run one way"}]
        leaves:
          files: ["${config-path}/router/classify/**", "${config-path}/router/backend/**", "${config-path}/router/link/**", "!$test"]
          list-mode: lax
          deny: [{pkg: pgtandem/router, desc: "imports run one way"}]
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      disabled-checks: [ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: use-any
        - name: var-naming
  exclusions:
    rules:
      # Closing a connection or a file that was only read loses nothing.
      - linters: [errcheck]
        text: 'Error return value of `.*[cC]lose` is not checked'

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
