package main

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestos/apt"
	"github.com/sandstate/sandstate/internal/guestos/ext4"
	"github.com/sandstate/sandstate/internal/guestos/filelock"
	"github.com/sandstate/sandstate/internal/guestos/kernel"
)

// systemFolder is in the cache. Its number must rise when its contents change.
const systemFolder = "emulated-host-2"

// The files of that folder.
const (
	kernelFile  = "kernel"
	modulesFile = "modules.json"
	rootFile    = "root.ext4"
)

var (
	// QEMU is for the tests across drivers, and e2fsprogs makes volumes.
	systemPackages = []string{"e2fsprogs", "kmod", "procps", "qemu-system-x86", "strace"}
	kernelPackage  = regexp.MustCompile(`^linux-(image|binary|modules)-`)
	kvmModule      = regexp.MustCompile(`^(irqbypass|ccp|kvm|kvm-amd)\.ko`)
)

// prepareSystem returns the folder of the emulated host's kernel and root disk,
// which it builds from the distribution's packages the first time.
func prepareSystem(ctx context.Context) (string, error) {
	cache, err := guestos.DefaultDir()
	if err != nil {
		return "", err
	}
	dir, err := filepath.Abs(filepath.Join(cache, systemFolder))
	if err != nil {
		return "", err
	}
	unlock, err := filelock.Lock(ctx, dir+".lock", func() { say("waiting for another build of the emulated host") })
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	if err := apt.CanBootstrap(); err != nil {
		return "", err
	}
	say("building the emulated host in " + dir + " (once, a few minutes)")
	work, err := os.MkdirTemp(filepath.Dir(dir), systemFolder+".work")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	out := filepath.Join(work, "out")
	if err := os.Mkdir(out, 0o755); err != nil {
		return "", err
	}
	if err := buildSystem(ctx, work, out); err != nil {
		return "", err
	}
	return dir, os.Rename(out, dir)
}

func buildSystem(ctx context.Context, work, out string) error {
	archive, err := apt.Open(ctx, filepath.Join(work, "apt"))
	if err != nil {
		return err
	}
	modules, err := fetchKernel(ctx, archive, filepath.Join(work, "linux"), out)
	if err != nil {
		return err
	}
	tree, err := ext4.NewTree(filepath.Join(work, "root"))
	if err != nil {
		return err
	}
	defer tree.Close()
	r, w := io.Pipe()
	go func() { w.CloseWithError(archive.Bootstrap(ctx, w, systemPackages)) }()
	defer r.Close()
	if err := tree.Extract(r); err != nil {
		return err
	}
	err = filepath.WalkDir(modules, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !kvmModule.MatchString(entry.Name()) {
			return err
		}
		return addFile(tree, filepath.Join("lib/modules", filepath.Base(modules), entry.Name()), path)
	})
	if err != nil {
		return err
	}
	return tree.WriteImage(ctx, filepath.Join(out, rootFile))
}

// fetchKernel writes the kernel and the modules that it needs to boot into out,
// and returns the folder of all its modules. The guests' own kernel will not
// do, since setup keeps no KVM modules for it.
func fetchKernel(ctx context.Context, archive *apt.Archive, dest, out string) (string, error) {
	name := "linux-image-cloud-amd64"
	if archive.Origin == "Ubuntu" {
		name = "linux-image-virtual"
	}
	if err := archive.Unpack(ctx, dest, name, kernelPackage.MatchString); err != nil {
		return "", err
	}
	file, dir := firstMatch(dest, "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz*"), firstMatch(dest, "usr/lib/modules/*", "lib/modules/*")
	if file == "" || dir == "" {
		return "", fmt.Errorf("%s holds no kernel where one was expected", name)
	}
	packed, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	image, err := kernel.Unpack(ctx, packed, "amd64")
	if err != nil {
		return "", err
	}
	modules, err := kernel.Modules(dir, kernel.Release(image))
	if err != nil {
		return "", err
	}
	bundle, err := json.Marshal(modules)
	return dir, errors.Join(err, os.WriteFile(filepath.Join(out, kernelFile), image, 0o644), os.WriteFile(filepath.Join(out, modulesFile), bundle, 0o644))
}

func firstMatch(dir string, patterns ...string) string {
	for _, pattern := range patterns {
		if names, _ := fs.Glob(os.DirFS(dir), pattern); len(names) > 0 {
			return filepath.Join(dir, names[0])
		}
	}
	return ""
}

func addFile(tree *ext4.Tree, name, from string) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	return tree.Add(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, f)
}
