package guest

import (
	"fmt"
	"os"

	"github.com/sandstate/sandstate/internal/guest/etc"
	"github.com/sandstate/sandstate/internal/guestproto"
)

func (a *Agent) paths() part {
	return part{
		methods: map[guestproto.Method]method{
			guestproto.MethodStat:   query(a.files.Stat),
			guestproto.MethodList:   query(a.files.List),
			guestproto.MethodChange: query(a.files.Change),
		},
		init: func(guestproto.Init) error {
			a.adoptImage("")
			return nil
		},
	}
}

// adoptImage takes an image's defaults for commands and relative paths. Bad ones
// count as none, since an error here would keep the sandbox from ever waking.
func (a *Agent) adoptImage(root etc.Root) {
	config, err := root.Image()
	if err == nil {
		err = a.procs.SetImage(config)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "sandstate-guest: warning: ignoring %s: %v\n", guestproto.ImageConfigPath, err)
		config = guestproto.ImageConfig{}
		_ = a.procs.SetImage(config)
	}
	a.files.SetStart(config.Cwd)
}
