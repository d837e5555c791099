#!/usr/bin/env bash
# Shows a running process outlive its host. It needs `make build` and
# `sandstate setup`, and keeps everything else in a temporary folder.
set -euo pipefail
PATH=$(cd "$(dirname "$0")/../bin" && pwd):$PATH
unset NATS_URL NATS_CREDS NATS_CONTEXT SANDSTATE_NAMESPACE
export SANDSTATE_DNS=127.0.0.1:9 # the guest's lookups stay on this machine
dir=$(mktemp -d)
pids=()

finish() {
	for ((i = ${#pids[@]} - 1; i >= 0; i--)); do
		kill "${pids[i]}" 2>/dev/null && wait "${pids[i]}" || true
	done
	rm -rf "$dir"
}
trap finish EXIT

say() { printf '\n== %s\n' "$*"; }

run() {
	printf '$ %s\n' "$*"
	"$@"
}

# daemon NAME ARGS... starts sandstate in the background, and waits until it serves.
daemon() {
	local name=$1
	shift
	sandstate "$@" >"$dir/$name.log" 2>&1 &
	pids+=($!)
	until grep -qsx ready "$dir/$name.log"; do
		kill -0 $! 2>/dev/null || { cat "$dir/$name.log" >&2 && exit 1; }
		sleep 0.1
	done
}

say "Starting NATS, a projector and two hosts, a and b"
daemon dev dev --dir "$dir/dev" --listen 127.0.0.1:0 --hosts 0
NATS_URL=$(grep -om1 'nats://127.0.0.1:[0-9]*' "$dir/dev.log")
export NATS_URL
daemon b host --name b --dir "$dir/b" --lease 5s
daemon a host --name a --dir "$dir/a" --lease 5s
host_a=${pids[-1]}

say "Creating a sandbox on host a; its events appear indented"
run sandstate create web --host a
sandstate events web -f > >(sed -u 's/^/        | /') &
pids+=($!)

say "Starting a Python process that keeps a secret and a count in memory only"
sandstate cp - web:keeper.py <<'PYTHON'
import os, secrets
os.mkfifo("ask"), os.mkfifo("tell")
secret, count = secrets.token_hex(8), 0
while True:
    count += int(open("ask").read())
    with open("tell", "w") as tell:
        print(f"pid {os.getpid()} holds {secret}, count {count}", file=tell)
PYTHON
sandstate cp - web:add <<'SHELL'
until [ -p tell ]; do sleep 0.1; done
echo "$1" >ask
echo "added $1" >>notes
cat tell
SHELL
run sandstate exec web -d -- python3 keeper.py

say "One acknowledged step"
run sandstate exec web -- sh add 41 | tee "$dir/before"

say "Killing host a with SIGKILL, and deleting its folder"
run kill -9 "$host_a"
wait "$host_a" 2>/dev/null || true
unset 'pids[2]'
pids=("${pids[@]}")
run rm -rf "$dir/a"

say "The next step waits for a's lease to run out, and then runs on host b"
run sandstate exec web -- sh add 1 | tee "$dir/after"
run sandstate exec web -- cat notes
run sandstate ls

before=$(tail -n1 "$dir/before") after=$(tail -n1 "$dir/after")
if [ "${before% 41} 42" != "$after" ]; then
	echo "the process did not survive" >&2
	exit 1
fi
run sandstate rm web
say "The same process, secret and files carried on. That took ${SECONDS}s."
