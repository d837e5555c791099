package schemas

// Denial is a destination that the egress policy kept a guest from.
type Denial struct {
	Protocol string `json:"protocol" jsonschema:"tcp, udp or dns"`
	Name     string `json:"name,omitempty"`
	Address  string `json:"address,omitempty"`
	Port     int    `json:"port,omitempty"`
}
