#!/bin/sh
# Installs the system packages that sandstate needs and this machine lacks.
# With the argument "test", also those that the tests need, and with "test-long" a browser too.
set -eu
PATH=$PATH:/usr/sbin:/sbin

missing=
need() { command -v "$1" >/dev/null || missing="$missing $2"; }

case $(uname -m) in
x86_64) need qemu-system-x86_64 qemu-system-x86 ;;
aarch64) need qemu-system-aarch64 qemu-system-arm ;;
*)
	echo "sandstate runs on x86-64 and arm64, and this machine is $(uname -m)" >&2
	exit 1
	;;
esac
need mmdebstrap mmdebstrap
need mke2fs e2fsprogs
need e2fsck.static e2fsck-static
need xz xz-utils
need fusermount3 fuse3
[ "$(id -u)" = 0 ] || need newuidmap uidmap
if [ "${1-}" = test ] || [ "${1-}" = test-long ]; then
	need make make
	need gcc gcc # for the race detector
	need git git
	python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
	[ -e /usr/include/stdlib.h ] || missing="$missing libc6-dev"
fi
if [ "${1-}" = test-long ]; then
	need chromium chromium
	need openssl openssl
fi
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "this machine has no apt: install what Debian calls$missing" >&2
	exit 1
fi
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "installing$missing" >&2
# One unreachable source must not stop the install from the others.
$sudo apt-get -qq update || true
# shellcheck disable=SC2086 # a list of words
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends $missing
