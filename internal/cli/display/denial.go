package display

import (
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// denials lists destinations as dns/example.com or tcp/example.com/10.0.0.1:443.
func denials(all []schemas.Denial) string {
	words := make([]string, len(all))
	for i, d := range all {
		words[i] = d.Protocol
		if d.Name != "" {
			words[i] += "/" + d.Name
		}
		if d.Address != "" {
			words[i] += "/" + d.Address + ":" + strconv.Itoa(d.Port)
		}
	}
	return strings.Join(words, ",")
}
