package apt

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/sandstate/sandstate/internal/guestos/tool"
)

// CanBootstrap reports a program that Bootstrap needs and that is missing.
func CanBootstrap() error {
	_, err := tool.Find("mmdebstrap")
	if err == nil && os.Geteuid() != 0 {
		_, err = tool.Find("newuidmap")
	}
	return err
}

// Bootstrap writes a tar stream of a minimal system with the given packages.
// Its apt sources are the archive's addresses without credentials, and none of
// the machine's apt settings remain in it.
func (a *Archive) Bootstrap(ctx context.Context, out io.Writer, packages []string) error {
	var private, public strings.Builder
	for _, s := range a.sources {
		private.WriteString(s.String())
		public.WriteString(s.public())
	}
	for name, text := range map[string]string{"access": a.access, "public": public.String()} {
		if err := a.write(name, text); err != nil {
			return err
		}
	}
	// Secrets travel by file and standard input, since anyone can read arguments.
	const access = "/etc/apt/apt.conf.d/99access"
	cmd := tool.Command(ctx, a.dir, "mmdebstrap",
		"--mode="+mode(ctx), "--variant=minbase", "--format=tar", "--include="+strings.Join(packages, ","),
		"--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-exclude=/usr/share/info/*",
		"--dpkgopt=path-exclude=/usr/share/locale/*", "--dpkgopt=path-exclude=/usr/share/doc/*",
		"--dpkgopt=path-include=/usr/share/doc/*/copyright", "--dpkgopt=path-include=/usr/share/man/man[1-9]",
		`--setup-hook=chmod 600 "$1"/etc/apt/sources.list.d/* && install -m 600 /dev/null "$1"`+access,
		"--setup-hook=upload access "+access,
		`--customize-hook=cd "$1" && rm -f .`+access+" etc/apt/sources.list.d/*",
		"--customize-hook=upload public /etc/apt/sources.list",
		a.codename, "-", "-")
	cmd.Stdin, cmd.Stdout = strings.NewReader(private.String()), out
	if os.Geteuid() == 0 {
		// Another user's build runs under subordinate ids, which cannot enter a.dir.
		cmd.Env = append(cmd.Env, "TMPDIR="+a.dir)
	}
	_, _, err := tool.Run(ctx, cmd)
	if err != nil && ctx.Err() == nil && os.Geteuid() != 0 {
		return fmt.Errorf("%w\nwithout root, mmdebstrap needs user namespaces and a range for this user in /etc/subuid and /etc/subgid", err)
	}
	return err
}

// mode keeps mmdebstrap's mounts in a namespace of their own, so that a killed
// build leaves none behind. Root that may not make one, as in a container, may
// not mount either.
func mode(ctx context.Context) string {
	probe := exec.CommandContext(ctx, "true")
	probe.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() == 0 && probe.Run() != nil {
		return "root"
	}
	return "unshare"
}
