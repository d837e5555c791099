// Package apt fetches the distribution's packages through the machine's own
// apt sources. It keeps private lists, so it needs neither root nor an earlier
// apt-get update, and it changes nothing on the machine.
package apt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/schemas"
)

// Archive is the part of the machine's sources that Debian or Ubuntu publishes.
type Archive struct {
	// Origin is "Debian" or "Ubuntu".
	Origin   string
	dir      string
	codename string
	sources  []source
	// access is the machine's settings for reaching its sources, such as
	// proxies. It may hold secrets.
	access string
}

// Open finds the machine's sources and reads their package lists into dir, a
// new folder that the caller removes.
func Open(ctx context.Context, dir string) (*Archive, error) {
	a := &Archive{dir: dir, codename: codename()}
	for _, sub := range []string{"", "lists/partial", "cache", "sources", "empty"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, err
		}
	}
	candidates, err := a.readMachine(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.configure(candidates); err != nil {
		return nil, err
	}
	// A third party's failure fails the update, so it is judged by what arrived.
	_, complaints, _ := a.run(ctx, "apt-get", "-qq", "update")
	if err := a.keepDistribution(ctx, candidates); err != nil {
		return nil, err
	}
	if len(a.sources) == 0 {
		return nil, schemas.Errorf(schemas.CodeUnavailable, "%s", strings.TrimSpace(
			"no Debian or Ubuntu archive among this machine's apt sources could be read: check that apt-get update works, or give setup a kernel and a root tarball\n"+
				tool.LastLines(complaints)))
	}
	return a, nil
}

// codename returns the machine's release, or the one that it derives from.
func codename() string {
	text, _ := os.ReadFile("/etc/os-release") // without it only suites such as stable are found
	values := variables(string(text))
	return cmp.Or(values["UBUNTU_CODENAME"], values["DEBIAN_CODENAME"], values["VERSION_CODENAME"])
}

// variables parses lines of shell assignments.
func variables(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[name] = strings.Trim(value, `"'`)
	}
	return values
}

var accessSetting = regexp.MustCompile(`(?im)^Acquire::(https?::|Check-|Force|Retries).*\n`)

// readMachine sets a.access and returns the sources that may be the distribution's.
func (a *Archive) readMachine(ctx context.Context) ([]source, error) {
	dump, _, err := tool.Run(ctx, tool.Command(ctx, a.dir, "apt-config", "dump"))
	if err != nil {
		return nil, err
	}
	shell, _, err := tool.Run(ctx, tool.Command(ctx, a.dir, "apt-config", "shell",
		"sourcelist", "Dir::Etc::sourcelist/f", "sourceparts", "Dir::Etc::sourceparts/d",
		"netrc", "Dir::Etc::netrc/f", "netrcparts", "Dir::Etc::netrcparts/d",
		"trusted", "Dir::Etc::trusted/f", "trustedparts", "Dir::Etc::trustedparts/d"))
	if err != nil {
		return nil, err
	}
	paths := variables(shell)
	a.access = "Acquire::http::Timeout \"20\";\nAcquire::Retries \"1\";\nAcquire::Languages \"none\";\n" +
		strings.Join(accessSetting.FindAllString(dump, -1), "")
	for _, name := range []string{"netrc", "netrcparts", "trusted", "trustedparts"} {
		if paths[name] != "" {
			a.access += fmt.Sprintf("Dir::Etc::%s \"%s\";\n", name, paths[name])
		}
	}

	// As for apt itself, a file that is missing or unreadable holds no sources.
	text, _ := os.ReadFile(paths["sourcelist"])
	sources := parseList(string(text))
	parts, _ := os.ReadDir(paths["sourceparts"])
	for _, part := range parts {
		parse := map[string]func(string) []source{".list": parseList, ".sources": parseSources}[filepath.Ext(part.Name())]
		if parse != nil {
			text, _ := os.ReadFile(filepath.Join(paths["sourceparts"], part.Name()))
			sources = append(sources, parse(string(text))...)
		}
	}
	return slices.DeleteFunc(sources, func(s source) bool { return !s.mayServe(a.codename, runtime.GOARCH) }), nil
}

// configure writes a configuration that leaves out the machine's hooks, pins
// and state. Each source gets a file, by whose name apt then reports on it.
func (a *Archive) configure(sources []source) error {
	config := a.access + "APT::Sandbox::User \"root\";\nAPT::Architectures \"" + runtime.GOARCH + "\";\n"
	for name, path := range map[string]string{
		"State::lists": "lists", "State::status": "status", "State::extended_states": "states", "Cache": "cache",
		"Etc::main": "status", "Etc::parts": "empty", "Etc::preferences": "status", "Etc::preferencesparts": "empty",
		"Etc::sourcelist": "status", "Etc::sourceparts": "sources",
	} {
		config += fmt.Sprintf("Dir::%s \"%s\";\n", name, filepath.Join(a.dir, path))
	}
	err := errors.Join(a.write("apt.conf", config), a.write("status", ""))
	for i, s := range sources {
		err = errors.Join(err, a.write(sourceFile(i), s.String()))
	}
	return err
}

func sourceFile(i int) string { return fmt.Sprintf("sources/%04d.sources", i) }

// keepDistribution keeps the candidates whose release file names Debian or
// Ubuntu as its origin: those of the machine's own release, if there are any.
func (a *Archive) keepDistribution(ctx context.Context, candidates []source) error {
	out, _, err := a.run(ctx, "apt-get", "indextargets", "Created-By: Packages")
	if err != nil {
		return err
	}
	targets := slices.DeleteFunc(stanzas(out), func(t map[string]string) bool {
		return t["origin"] != "Debian" && t["origin"] != "Ubuntu"
	})
	own := func(t map[string]string) bool { return release(t["codename"]) == a.codename }
	if len(targets) > 0 && !slices.ContainsFunc(targets, own) {
		a.codename = release(targets[0]["codename"])
	}
	for i, s := range candidates {
		at := slices.IndexFunc(targets, func(t map[string]string) bool {
			return own(t) && strings.Contains(t["sourcesentry"], sourceFile(i))
		})
		if at >= 0 {
			a.Origin, a.sources = targets[at]["origin"], append(a.sources, s)
		} else if err := os.Remove(filepath.Join(a.dir, sourceFile(i))); err != nil {
			return err
		}
	}
	return nil
}

// Unpack downloads a package and unpacks its files into dest, running none of
// its scripts. It does the same, recursively, for the dependencies that follow accepts.
func (a *Archive) Unpack(ctx context.Context, dest, name string, follow func(dependency string) bool) error {
	for names, i := []string{name}, 0; i < len(names); i++ {
		out, _, err := a.run(ctx, "apt-cache", "show", "--no-all-versions", names[i])
		records := stanzas(out)
		if len(records) == 0 {
			return errors.Join(schemas.Errorf(schemas.CodeNotFound, "this machine's apt sources have no package %s", names[i]), err)
		}
		for dependency := range strings.SplitSeq(records[0]["depends"], ",") {
			// Of alternatives the first is taken.
			if words := strings.Fields(dependency); len(words) > 0 && follow(words[0]) && !slices.Contains(names, words[0]) {
				names = append(names, words[0])
			}
		}
		if err := a.unpack(ctx, dest, names[i]); err != nil {
			return fmt.Errorf("fetch %s: %w", names[i], err)
		}
	}
	return nil
}

func (a *Archive) unpack(ctx context.Context, dest, name string) error {
	if _, _, err := a.run(ctx, "apt-get", "-qq", "download", name); err != nil {
		return err
	}
	files, err := os.ReadDir(a.dir)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(files, func(f os.DirEntry) bool { return strings.HasPrefix(f.Name(), name+"_") })
	if at < 0 {
		return errors.New("apt-get downloaded nothing")
	}
	_, _, err = a.run(ctx, "dpkg-deb", "--extract", files[at].Name(), dest)
	return err
}

func (a *Archive) write(name, text string) error {
	return os.WriteFile(filepath.Join(a.dir, name), []byte(text), 0o600)
}

func (a *Archive) run(ctx context.Context, name string, args ...string) (stdout, stderr string, err error) {
	cmd := tool.Command(ctx, a.dir, name, args...)
	cmd.Env = append(cmd.Env, "APT_CONFIG="+filepath.Join(a.dir, "apt.conf"))
	return tool.Run(ctx, cmd)
}
