package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestos/ext4"
	"github.com/sandstate/sandstate/test/programs"
)

// payloadFile is the disk that the emulated host mounts on /payload.
const payloadFile = "payload.ext4"

// pack writes the payload: programs in bin, the guests' kernel and the image
// tiny in cache, and in src what tests read of the checkout. It returns the commands to run.
func (j job) pack(ctx context.Context, work string, assets guestos.Assets) (commands [][]string, err error) {
	files := append(slices.Clone(j.files), filepath.Join(work, programs.Guest))
	if j.script != "" {
		commands = append(commands, []string{"sh", "-c", j.script})
	}
	for i, pkg := range j.packages {
		say("compiling the tests of " + pkg)
		binary := filepath.Join(work, fmt.Sprintf("%d-%s.test", i, path.Base(pkg)))
		// The race detector would multiply the cost of emulation.
		cmd := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-o", binary, pkg)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("compile the tests of %s: %w\n%s", pkg, err, out)
		}
		files = append(files, binary)
		tests, err := j.commands(ctx, binary)
		if err != nil {
			return nil, fmt.Errorf("list the tests of %s: %w", pkg, err)
		}
		commands = append(commands, tests...)
		if path.Clean(pkg) == "test" {
			for _, name := range []string{programs.CLI, programs.Agent, programs.NATS} {
				if err := programs.Build(ctx, work, name); err != nil {
					return nil, err
				}
				files = append(files, filepath.Join(work, name))
			}
		}
	}

	sources := map[string]string{}
	for _, file := range files {
		sources["bin/"+filepath.Base(file)] = file
	}
	schemas, _ := filepath.Glob("schemas/json/*") // fails only for a bad pattern
	for _, file := range append(schemas, "go.mod") {
		sources["src/"+file] = file
	}
	cache := filepath.Dir(assets.Kernel)
	for _, file := range []string{assets.Kernel, assets.Initrd, assets.Images["tiny"], filepath.Join(cache, "assets.json")} {
		sources[path.Join("cache", filepath.Base(cache), filepath.Base(file))] = file
	}
	tree, err := ext4.NewTree(filepath.Join(work, "payload"))
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	for name, file := range sources {
		if err := addFile(tree, name, file); err != nil {
			return nil, err
		}
	}
	return commands, tree.WriteImage(ctx, filepath.Join(work, payloadFile))
}

// commands returns one for each of a binary's tests that was asked for.
func (j job) commands(ctx context.Context, binary string) (commands [][]string, err error) {
	top, subtests, _ := strings.Cut(j.run, "/")
	list := exec.CommandContext(ctx, binary, "-test.list="+cmp.Or(top, "."))
	list.Env, list.Stderr = append(os.Environ(), programs.Variable+"="+filepath.Dir(binary)), os.Stderr
	names, err := list.Output()
	for name := range strings.FieldsSeq(string(names)) {
		if strings.HasPrefix(name, "Test") {
			pattern := strings.TrimSuffix("^"+name+"$/"+subtests, "/")
			commands = append(commands, []string{filepath.Base(binary), "-test.v", "-test.timeout=" + j.timeout.String(), "-test.run", pattern})
		}
	}
	return commands, err
}
