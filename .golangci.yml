version: "2"
run:
  build-tags: [e2e, soak]
linters:
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, forcetypeassert, gocritic, gosec, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    gosec:
      excludes:
        - G115 # protobuf and /proc define these conversions
        - G204 # running programs is the installer's and the test node's job
        - G301 # system folders and files are readable on purpose
        - G304 # paths come from the operator
        - G306
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (_test\.go|(^|/)test/)
        linters: [gosec, forcetypeassert]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/crishim/crishim]
