package protocol

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

const (
	// GatewaySubject is where a request is answered with a gateway's public URL.
	GatewaySubject = "sandstate.gateway.url"
	// TokenParameter holds the token in a link's query.
	TokenParameter = "sandstate_token"
)

// NewToken makes the secret of a link. It names its sandbox, so that a gateway
// needs no table.
func NewToken(sandbox schemas.Address) string { return sandbox.Key() + "." + rand.Text() }

// TokenSandbox returns the sandbox that a token claims to be for.
func TokenSandbox(token string) (sandbox schemas.Address, ok bool) {
	parts := strings.SplitN(token, ".", 3)
	if len(parts) != 3 {
		return sandbox, false
	}
	for _, part := range parts {
		if schemas.CheckName("token", part) != nil {
			return sandbox, false
		}
	}
	return schemas.Address{Namespace: parts[0], Kind: schemas.KindSandbox, Name: parts[1]}, true
}

// PreviewID is all that the log knows of a token.
func PreviewID(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:16])
}

// Subdomain gives each port of each sandbox a DNS label of its own. The name is
// there for people, and the hash keeps the labels apart.
func Subdomain(name, uid string, port int) string {
	words := strings.FieldsFunc(strings.ToLower(name[:min(len(name), 30)]), func(r rune) bool { return r == '-' || r == '_' })
	sum := sha256.Sum256([]byte(uid))
	return strings.Join(append(words, strconv.Itoa(port), hex.EncodeToString(sum[:10])), "-")
}

// PreviewOrigin is where a gateway serves a subdomain.
func PreviewOrigin(gateway *url.URL, subdomain string) string {
	return gateway.Scheme + "://" + subdomain + "." + gateway.Host
}

// PreviewLink is the URL that opens a preview.
func PreviewLink(gateway *url.URL, p schemas.Preview) string {
	return PreviewOrigin(gateway, p.Subdomain) + "/?" + TokenParameter + "=" + p.Token
}

var gatewayDomain = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// ParseGateway reads a gateway's public URL, and spells it as a browser would.
// Without a scheme, localhost is http and any other domain https.
func ParseGateway(text string) (*url.URL, error) {
	scheme, rest, hasScheme := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "://")
	if !hasScheme {
		rest = scheme
	}
	rest = strings.TrimPrefix(strings.TrimSuffix(rest, "/"), "*.")
	host, port, err := net.SplitHostPort(rest)
	if err != nil {
		host, port = rest, ""
	}
	if ip, err := netip.ParseAddr(host); err == nil && ip.IsLoopback() {
		host = "localhost"
	}
	host = strings.TrimSuffix(host, ".")
	if !hasScheme {
		if scheme = "https"; strings.HasSuffix("."+host, ".localhost") {
			scheme = "http"
		}
	}
	usual, known := map[string]uint64{"http": 80, "https": 443}[scheme]
	number := usual
	if port != "" {
		if number, err = strconv.ParseUint(port, 10, 16); err != nil {
			number = 0
		}
	}
	if !known || number == 0 || len(host) > 189 || !gatewayDomain.MatchString(host) {
		return nil, invalid("%.80q is not a gateway's URL: each preview gets a subdomain, so write a domain with no path, like https://preview.example.com", text)
	}
	if number != usual {
		host += ":" + strconv.FormatUint(number, 10)
	}
	return &url.URL{Scheme: scheme, Host: host}, nil
}
