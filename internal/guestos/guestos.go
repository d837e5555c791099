// Package guestos prepares what a guest boots: a kernel, an initrd that holds
// the guest agent and e2fsck, and root disk images. It builds them from the
// distribution's packages or the user's own files, and keeps them in a cache
// folder.
package guestos

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandstate/sandstate/schemas"
)

// Options says what [Setup] builds, and from what.
type Options struct {
	// Dir is the cache folder, [DefaultDir] if empty.
	Dir string
	// Guest is the path of the sandstate-guest program, [FindGuest] if empty.
	Guest string
	// Kernel is a vmlinuz, ELF or arm64 Image to use instead of the distribution's.
	Kernel string
	// Modules is Kernel's modules folder. If empty, it is the one installed for
	// that release on this machine, if any.
	Modules string
	// Rootfs is a tarball (plain, gzip, xz or zstd) that becomes the image "base".
	Rootfs string
	// Images are the images that must exist afterwards; nil means base and tiny.
	Images []string
	// Progress, if set, is told of each slow step as it begins.
	Progress func(step string)
}

// Assets are files in the cache folder. Their contents never change: a later
// Setup makes new ones under new names.
type Assets struct {
	Arch, Kernel, Initrd string
	// Fsck is the static e2fsck that Initrd holds, or empty if it has none.
	Fsck string
	// Images maps names to sparse raw ext4 files.
	Images map[string]string
}

// DefaultDir returns $SANDSTATE_CACHE, or else sandstate in the user's cache folder.
func DefaultDir() (string, error) {
	if dir := os.Getenv("SANDSTATE_CACHE"); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", schemas.Errorf(schemas.CodeInvalid, "no cache folder (%v): set SANDSTATE_CACHE", err)
	}
	return filepath.Join(dir, "sandstate"), nil
}

// Load returns what an earlier [Setup] made in dir, [DefaultDir] if empty.
func Load(dir string) (Assets, error) {
	c, err := openCache(dir)
	if err != nil {
		return Assets{}, err
	}
	if !c.has(c.Kernel) || !c.has(c.Initrd) {
		return Assets{}, schemas.Errorf(schemas.CodeNotFound, "no guest kernel in %s: run sandstate setup", c.dir)
	}
	return c.assets(), nil
}

// FindGuest returns the sandstate-guest that lies beside this program, or else on PATH.
func FindGuest() (string, error) {
	const name = "sandstate-guest"
	self, err := os.Executable() // on Linux this has its links resolved
	if err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", schemas.Errorf(schemas.CodeNotFound, "%s is neither in %s nor on PATH: build it and install it beside sandstate", name, filepath.Dir(self))
	}
	return path, nil
}
