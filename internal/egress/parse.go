// Package egress reads egress policies, and decides what they allow. It does no
// I/O.
package egress

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sandstate/sandstate/schemas"
)

// The bounds on a policy in canonical form, which events embed.
const (
	MaxEntries = 128
	MaxBytes   = 4 << 10
)

// HostName is a guest's name for [Gateway].
const HostName = "host.sandstate.internal"

var (
	// Gateway is a guest's router and resolver. Otherwise it stands for [Loopback].
	Gateway = netip.AddrFrom4([4]byte{198, 19, 254, 1})
	// Loopback is the host's own 127.0.0.1.
	Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// Policy is where a guest may connect. The zero value allows nothing.
type Policy struct{ entries []entry }

// entry is `open` if it has neither a name nor a prefix.
type entry struct {
	name   string // a wildcard begins with "*."
	prefix netip.Prefix
	port   uint16 // zero for all
}

func (e entry) open() bool { return e.name == "" && !e.prefix.IsValid() }

func (e entry) String() string {
	text := e.name
	switch {
	case e.open():
		text = string(schemas.EgressOpen)
	case e.prefix.IsSingleIP():
		text = e.prefix.Addr().String()
	case e.prefix.IsValid():
		text = e.prefix.String()
	}
	if e.port != 0 {
		text += ":" + strconv.Itoa(int(e.port))
	}
	return text
}

// Canonical returns the one spelling of the policy: sorted, with no repeats.
func (p Policy) Canonical() schemas.Egress {
	words := make([]string, len(p.entries))
	for i, e := range p.entries {
		words[i] = e.String()
	}
	return cmp.Or(schemas.Egress(strings.Join(words, ",")), schemas.EgressNone)
}

// Parse reads entries that commas or spaces separate. The empty text is `none`.
func Parse(text schemas.Egress) (Policy, error) {
	if len(text) > 16*MaxBytes {
		return Policy{}, errTooLarge
	}
	words := strings.FieldsFunc(string(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(words) == 0 && text != "" {
		return Policy{}, schemas.Errorf(schemas.CodeInvalid, "the egress policy has no entries: give none, open, or a list of names and CIDRs")
	}
	var p Policy
	none := false
	for _, word := range words {
		if strings.EqualFold(word, string(schemas.EgressNone)) {
			none = true
			continue
		}
		e, err := parseEntry(word)
		if err != nil {
			return Policy{}, err
		}
		p.entries = append(p.entries, e)
	}
	if none && len(p.entries) > 0 {
		return Policy{}, schemas.Errorf(schemas.CodeInvalid, "egress none cannot be part of a list: a list allows only its entries anyway")
	}
	slices.SortFunc(p.entries, func(a, b entry) int {
		return cmp.Or(strings.Compare(a.name, b.name), a.prefix.Compare(b.prefix), cmp.Compare(a.port, b.port))
	})
	if p.entries = slices.Compact(p.entries); len(p.entries) > MaxEntries || len(p.Canonical()) > MaxBytes {
		return Policy{}, errTooLarge
	}
	return p, nil
}

var errTooLarge = schemas.Errorf(schemas.CodeTooLarge,
	"an egress policy holds at most %d entries and %v: use *.domain or a CIDR for many at once", MaxEntries, schemas.Size(MaxBytes))

func parseEntry(word string) (entry, error) {
	if strings.Contains(word, "@") { // not quoted, since it may hold a password
		return entry{}, schemas.Errorf(schemas.CodeInvalid, "an egress entry has a user or a password before an @: give the host alone")
	}
	e, flaw := readEntry(word)
	if flaw != "" {
		return entry{}, schemas.Errorf(schemas.CodeInvalid, "egress entry %.80q %s", word, flaw)
	}
	return e, nil
}

// readEntry returns the end of a sentence about a word that is no entry.
func readEntry(word string) (e entry, flaw string) {
	if strings.ContainsFunc(word, func(r rune) bool { return r > unicode.MaxASCII }) {
		return e, "is not ASCII: give an international name in its xn-- form"
	}
	word = strings.ToLower(word)
	if scheme, rest, isURL := strings.Cut(word, "://"); isURL {
		if e.port = map[string]uint16{"http": 80, "https": 443}[scheme]; e.port == 0 {
			return e, "is a URL: give its host, and optionally :port"
		}
		if word = strings.TrimSuffix(rest, "/"); strings.ContainsAny(word, "/?#") {
			return e, hasPath
		}
	}
	if strings.Count(word, ":") > 1 {
		return e, "has several colons: give one port for each entry, and no IPv6, which guests do not have"
	}
	host, port, hasPort := strings.Cut(word, ":")
	if hasPort {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return e, "must end in one port, from 1 to 65535"
		}
		e.port = uint16(n)
	}
	host = strings.TrimSuffix(host, ".")
	address, _, _ := strings.Cut(host, "/")
	switch last := address[strings.LastIndexByte(address, '.')+1:]; {
	case host == string(schemas.EgressOpen), host == "0.0.0.0/0":
	case host == HostName, host == Gateway.String(), host == Gateway.String()+"/32":
		e.prefix = netip.PrefixFrom(Loopback, 32)
	case last != "" && strings.Trim(last, "0123456789") == "":
		e.prefix, flaw = readPrefix(host)
	default:
		e.name, flaw = host, nameFlaw(host)
	}
	return e, flaw
}

const hasPath = "has a path, but a policy allows whole hosts: give the host alone"

func readPrefix(text string) (netip.Prefix, string) {
	if !strings.Contains(text, "/") {
		text += "/32"
	}
	prefix, err := netip.ParsePrefix(text)
	switch {
	case err != nil:
		return prefix, "is neither an IPv4 address nor a CIDR, such as 10.0.0.0/8"
	case prefix != prefix.Masked():
		return prefix, "has bits beyond its length: give " + prefix.Masked().String() + " or " + prefix.Addr().String()
	case slices.ContainsFunc(unreachable, func(block netip.Prefix) bool { return within(prefix, block) }):
		return prefix, "is unspecified, multicast or broadcast, which no guest can reach"
	}
	return prefix, ""
}

func nameFlaw(name string) string {
	domain, wild := strings.CutPrefix(name, "*.")
	switch {
	case name == "*":
		return "names no domain: use open for every public address"
	case name == "localhost":
		return "is the guest itself, which needs no entry: the host's loopback is 127.0.0.1, or " + HostName
	case strings.Contains(name, "/"):
		return hasPath
	case strings.Contains(domain, "*"), strings.HasPrefix(name, "."):
		return "is no wildcard: the form is *.example.com"
	case !ValidName(domain):
		return "is not a valid name"
	case !wild && !strings.Contains(name, "."):
		return "is not none, open, or a full name such as example.com"
	}
	return ""
}

// ValidName reports whether a name is in lower case with no final dot, and has
// nothing in it that DNS escapes.
func ValidName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= 253
}
