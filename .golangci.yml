version: "2"

run:
  build-tags: [failpoints]

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable: [depguard, errorlint, misspell, unconvert, wastedassign]
  exclusions:
    presets: [std-error-handling]
  settings:
    # The layers. Each rule says what a package's own code may not import.
    depguard:
      rules:
        nothing-imports-the-programs:
          deny:
            - { pkg: github.com/sandstate/sandstate/cmd, desc: cmd only wires }
        test-support-never-ships:
          files: ["!$test", "!**/*test/*.go"]
          deny:
            - { pkg: testing, desc: only tests may }
            - { pkg: github.com/stretchr/testify, desc: only tests may }
        schemas-stand-alone:
          files: ["**/schemas/*.go", "!$test"]
          allow: [$gostd]
        rules-do-no-io:
          files: ["**/internal/sandbox/*.go", "**/internal/volume/*.go", "**/internal/run/*.go", "**/internal/keys/*.go", "**/internal/egress/*.go", "!$test"]
          allow:
            [cmp, encoding/json, fmt, maps, net/netip, slices, strconv, strings, time, unicode,
             github.com/sandstate/sandstate/events, github.com/sandstate/sandstate/schemas,
             github.com/sandstate/sandstate/internal/sandbox, github.com/sandstate/sandstate/internal/keys]
        guest-has-no-nats:
          files:
            ["**/cmd/sandstate-guest/*.go", "**/internal/guest/**", "**/internal/guestproto/*.go", "**/internal/link/*.go",
             "**/internal/archive/*.go", "**/internal/codec/*.go", "**/internal/storecall/**", "!$test"]
          allow:
            [$gostd, golang.org/x, github.com/vmihailenco/msgpack, github.com/sandstate/sandstate/internal/guest/,
             github.com/sandstate/sandstate/internal/guest$, github.com/sandstate/sandstate/internal/guestproto,
             github.com/sandstate/sandstate/internal/link, github.com/sandstate/sandstate/internal/archive,
             github.com/sandstate/sandstate/internal/codec, github.com/hanwen/go-fuse, github.com/spf13/pflag,
             github.com/sandstate/sandstate/schemas, github.com/sandstate/sandstate/internal/storecall]
        client-needs-only-commands:
          files: ["**/client/*.go", "!$test"]
          allow:
            [$gostd, github.com/nats-io/nats.go$, github.com/sandstate/sandstate/schemas,
             github.com/sandstate/sandstate/internal/protocol, github.com/sandstate/sandstate/internal/storecall$]
        workflow-needs-only-the-client:
          files: ["**/workflow/*.go", "!$test"]
          allow:
            [$gostd, github.com/sandstate/sandstate/client, github.com/sandstate/sandstate/schemas,
             github.com/sandstate/sandstate/internal/protocol, github.com/sandstate/sandstate/internal/failpoint,
             github.com/sandstate/sandstate/internal/wait]
        drivers-see-only-files:
          files: ["**/internal/vmm/**", "!**/vmmtest/*.go", "!$test"]
          deny:
            - { pkg: github.com/nats-io, desc: a driver knows nothing of NATS }
            - { pkg: github.com/sandstate/sandstate/objectstore, desc: a driver knows nothing of layers }
        storage-knows-no-sandbox:
          files: ["**/objectstore/**", "**/events/*.go", "**/internal/blockfile/**", "**/internal/vm/*.go", "!$test"]
          deny:
            - { pkg: github.com/sandstate/sandstate/internal/sandbox, desc: it lies above }
            - { pkg: github.com/sandstate/sandstate/internal/owner, desc: it lies above }
            - { pkg: github.com/sandstate/sandstate/internal/service, desc: it lies above }
        decisions-ignore-projections:
          files:
            ["**/hostagent/*.go", "**/internal/service/*.go", "**/internal/owner/*.go", "**/internal/lease/*.go",
             "**/internal/attach/*.go", "**/internal/collect/*.go", "**/internal/runner/*.go", "**/internal/table/*.go", "!$test"]
          deny:
            - { pkg: github.com/sandstate/sandstate/projector, desc: the log is the only truth }
        msgpack-is-guarded:
          files: ["!**/internal/codec/*.go", "!$test"]
          deny:
            - { pkg: github.com/vmihailenco/msgpack, desc: go through internal/codec }
