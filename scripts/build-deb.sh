#!/bin/sh
# Packs what `make build` has made into bin/sandstate_VERSION_ARCH.deb.
set -eu
cd "$(dirname "$0")/.."
umask 022
arch=$(dpkg --print-architecture)
version=${VERSION:-0~$(TZ=UTC git log -1 --date=format-local:%Y%m%d.%H%M%S --format=%cd 2>/dev/null || date -u +%Y%m%d.%H%M%S)}
case $arch in
amd64) qemu=qemu-system-x86 ;;
*) qemu=qemu-system-arm ;;
esac

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
install -D -t "$root/usr/bin" bin/sandstate bin/sandstate-guest
install -D -m 644 -t "$root/lib/systemd/system" deploy/systemd/*.service
install -D -m 644 -t "$root/usr/share/doc/sandstate" README.md
install -D -m 644 -t "$root/usr/share/doc/sandstate/docs" docs/*.md docs/*.svg
install -D -m 600 -t "$root/etc/sandstate" deploy/environment
mkdir "$root/DEBIAN"
echo /etc/sandstate/environment >"$root/DEBIAN/conffiles"
cat >"$root/DEBIAN/control" <<END
Package: sandstate
Version: $version
Architecture: $arch
Maintainer: The sandstate authors
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: passwd, e2fsprogs, fuse3
Recommends: $qemu, mmdebstrap, e2fsck-static, xz-utils
Section: admin
Priority: optional
Description: state service for AI agents' sandboxes
 Keeps microVMs alive through pauses, crashes and lost hosts, on NATS JetStream.
END
# It starts nothing, and an upgrade restarts nothing: a host is drained first.
cat >"$root/DEBIAN/postinst" <<'END'
#!/bin/sh
set -e
getent passwd sandstate >/dev/null || useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin sandstate
[ ! -d /run/systemd/system ] || systemctl daemon-reload
END
cat >"$root/DEBIAN/prerm" <<'END'
#!/bin/sh
set -e
[ "$1" != remove ] || [ ! -d /run/systemd/system ] || systemctl disable --now sandstate-host sandstate-projector sandstate-gateway
END
chmod 755 "$root/DEBIAN/postinst" "$root/DEBIAN/prerm"
dpkg-deb --root-owner-group -Zgzip --build "$root" bin
