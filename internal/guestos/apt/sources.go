package apt

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

// source is one suite of one repository.
type source struct {
	uri, suite, components string
	options                map[string]string // by lower-case name
}

// keptOptions say how a repository is verified. apt knows them by the same
// names in both of its formats.
var keptOptions = []string{"signed-by", "trusted", "check-valid-until", "check-date"}

// String returns the source in the deb822 format.
func (s source) String() string {
	text := fmt.Sprintf("Types: deb\nURIs: %s\nSuites: %s\nComponents: %s\n", s.uri, s.suite, s.components)
	for _, name := range keptOptions {
		if value := s.options[name]; value != "" {
			text += name + ": " + value + "\n"
		}
	}
	return text + "\n"
}

var oneLine = regexp.MustCompile(`^\s*deb\s+(?:\[([^\]]*)\]\s*)?(\S+)\s+(\S+)\s+(\S.*)`)

// parseList reads the format of sources.list.
func parseList(text string) (sources []source) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		match := oneLine.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		options := map[string]string{}
		for option := range strings.FieldsSeq(match[1]) {
			name, value, _ := strings.Cut(option, "=")
			options[name] = strings.ReplaceAll(value, ",", " ")
		}
		options["architectures"] = options["arch"]
		sources = append(sources, source{match[2], match[3], strings.TrimSpace(match[4]), options})
	}
	return sources
}

// parseSources reads the deb822 format of *.sources files.
func parseSources(text string) (sources []source) {
	for _, fields := range stanzas(text) {
		disabled := slices.Contains([]string{"no", "false", "off", "0"}, strings.ToLower(fields["enabled"]))
		if disabled || !slices.Contains(strings.Fields(fields["types"]), "deb") {
			continue
		}
		for uri := range strings.FieldsSeq(fields["uris"]) {
			for suite := range strings.FieldsSeq(fields["suites"]) {
				sources = append(sources, source{uri, suite, fields["components"], fields})
			}
		}
	}
	return sources
}

// stanzas parses deb822 text. Field names are lower-cased, and continuation
// lines are kept as they are.
func stanzas(text string) (all []map[string]string) {
	name := ""
	for line := range strings.Lines(text) {
		switch line = strings.TrimRight(line, " \t\r\n"); {
		case line == "":
			name = ""
		case line[0] == '#':
		case line[0] == ' ' || line[0] == '\t':
			if name != "" {
				all[len(all)-1][name] += "\n" + line
			}
		default:
			if name == "" {
				all = append(all, map[string]string{})
			}
			key, value, _ := strings.Cut(line, ":")
			name = strings.ToLower(key)
			all[len(all)-1][name] = strings.TrimSpace(value)
		}
	}
	return all
}

var pocket = regexp.MustCompile(`(-updates|-security|/updates)$`)

// release returns the release that a suite belongs to. Backports and proposed
// updates count as releases of their own.
func release(suite string) string { return pocket.ReplaceAllString(suite, "") }

// mayServe reports whether the source could hold the given release, going by
// its entry alone. That spares most third parties from being contacted.
func (s source) mayServe(codename, arch string) bool {
	if only := strings.Fields(s.options["architectures"]); len(only) > 0 && !slices.Contains(only, arch) {
		return false
	}
	names := []string{codename, "oldoldstable", "oldstable", "stable", "testing", "unstable", "sid"}
	return s.components != "" && slices.Contains(names, release(s.suite))
}

// public returns the source as a sources.list line for a guest: without
// credentials or the host's key files, and "" if it is no web address.
func (s source) public() string {
	uri := s.uri
	if list, ok := strings.CutPrefix(uri, "mirror+file:"); ok {
		mirrors, _ := os.ReadFile(list) // an unreadable list leaves no address
		uri = string(firstMirror.Find(mirrors))
	}
	u, err := url.Parse(uri)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") {
		return ""
	}
	u.User, u.RawQuery = nil, ""
	return fmt.Sprintf("deb %s %s %s\n", u, s.suite, strings.Join(strings.Fields(s.components), " "))
}

var firstMirror = regexp.MustCompile(`(?m)^https?://\S+`)
