package firecracker

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/sandstate/sandstate/schemas"
)

const remedy = "install Firecracker 1.15.1, 1.16.1 or newer"

// Release is an installed Firecracker.
type Release struct {
	// Program is its path, without symbolic links.
	Program string
	// Version is such as 1.16.1, and Format, that of its snapshots, such as 10.0.0.
	Version, Format string
}

// Find asks the firecracker on PATH what it is. That needs no KVM.
func Find(ctx context.Context) (r Release, err error) {
	if r.Program, err = exec.LookPath("firecracker"); err != nil {
		return r, schemas.Errorf(schemas.CodeNotFound, "firecracker is not on PATH: %s, with its jailer", remedy)
	}
	if r.Program, err = filepath.EvalSymlinks(r.Program); err != nil {
		return r, err
	}
	if r.Version, err = askVersion(ctx, r.Program, "--version"); err != nil || Fault(r.Version) != "" {
		return r, err // an old release does not know the next question
	}
	r.Format, err = askVersion(ctx, r.Program, "--snapshot-version")
	return r, err
}

// FindJailer returns the path of the jailer on PATH, if it belongs to r.
func FindJailer(ctx context.Context, r Release) (string, error) {
	program, err := exec.LookPath("jailer")
	if err != nil {
		return "", schemas.Errorf(schemas.CodeNotFound, "jailer is not on PATH, and root runs Firecracker in it: install the one that came with Firecracker %s", r.Version)
	}
	version, err := askVersion(ctx, program, "--version")
	if err != nil {
		return "", err
	}
	if version != r.Version {
		return "", schemas.Errorf(schemas.CodeIncompatible, "%s is release %s and %s is %s: install both from one release", program, version, r.Program, r.Version)
	}
	return program, nil
}

var versionWord = regexp.MustCompile(`\bv(\d+\.\d+\.\d+\S*)`)

func askVersion(ctx context.Context, program, flag string) (string, error) {
	out, err := exec.CommandContext(ctx, program, flag).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("run %s %s: %w: %.200q", program, flag, err, out)
	}
	match := versionWord.FindSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("%s %s printed no version: %.200q", program, flag, out)
	}
	return string(match[1]), nil
}

// number is a release's major, minor and patch.
type number [3]int

func parseVersion(version string) (n number) {
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2]) // what is no version counts as very old
	return n
}

func (n number) before(m number) bool { return slices.Compare(n[:], m[:]) < 0 }

// Fault says what is known to be wrong with a release and what to do about it,
// or returns "". Every release without a fault has all the fields that this
// driver sends.
func Fault(version string) string {
	var fault string
	switch n := parseVersion(version); {
	case n.before(number{1, 14, 2}):
		fault = "can corrupt the snapshots of a guest with more than 3 GiB"
	case n.before(number{1, 14, 4}), n == number{1, 15, 0}:
		fault = "makes a guest's monotonic clock jump at a restore, which fires its timeouts"
	case n == number{1, 16, 0}:
		fault = "can leave vsock dead after a restore"
	default:
		return ""
	}
	return fmt.Sprintf("Firecracker %s %s: %s", version, fault, remedy)
}

// resumeNeedsSnapshot reports whether a release, at every resume, holds back
// vsock until the guest acknowledges the reset that only a snapshot sends it.
func (r Release) resumeNeedsSnapshot() bool {
	n := parseVersion(r.Version)
	return n[0] == 1 && n[1] == 16
}
