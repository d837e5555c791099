package guestproto

// ImageConfigPath is where a root disk keeps an [ImageConfig], as JSON. Being on
// the disk, it follows forks and commits.
const ImageConfigPath = "/etc/sandstate/image.json"

// ImageConfig holds an image's defaults for commands.
type ImageConfig struct {
	// Env lies above the agent's own defaults, and below the sandbox's variables.
	Env map[string]string `json:"env,omitempty"`
	// Cwd is where commands and relative paths start.
	Cwd string `json:"cwd,omitempty"`
}
