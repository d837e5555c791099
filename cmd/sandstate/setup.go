package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/guestos"
)

func (a *app) setup() *cobra.Command {
	var opts guestos.Options
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Prepare the guest kernel and images",
		Long: `Prepare the guest kernel and the images base (a small Debian) and tiny (BusyBox).

They are built from the distribution's packages, through this machine's apt
sources, and kept in $SANDSTATE_CACHE or the user's cache folder. What is there
already is not built again. Run init to upload them.`,
		Example: `  sandstate setup
  sandstate setup --images tiny
  sandstate setup --kernel ./vmlinuz --modules ./modules --rootfs ./rootfs.tar.zst`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			progress := display.NewProgress(os.Stderr)
			opts.Progress, opts.Images = progress.Announce, imageNames(opts.Images)
			assets, err := guestos.Setup(cmd.Context(), opts)
			if progress.Close(); err != nil {
				return err
			}
			wire := map[string]any{"arch": assets.Arch, "kernel": assets.Kernel, "initrd": assets.Initrd, "images": assets.Images}
			return a.print(wire, func(w io.Writer) error {
				rows := [][]string{{"kernel", assets.Kernel}, {"initrd", assets.Initrd}}
				for _, name := range slices.Sorted(maps.Keys(assets.Images)) {
					rows = append(rows, []string{fmt.Sprint("image ", name), assets.Images[name]})
				}
				return display.Table(w, rows)
			})
		},
	}
	f := cmd.Flags()
	f.StringVar(&opts.Kernel, "kernel", "", "a kernel `FILE` to use instead of the distribution's")
	f.StringVar(&opts.Modules, "modules", "", "the `DIR` of that kernel's modules")
	f.StringVar(&opts.Rootfs, "rootfs", "", "a root tarball `FILE` to make the image base from")
	imagesFlag(cmd, &opts.Images, "build")
	return cmd
}

func imagesFlag(cmd *cobra.Command, into *[]string, verb string) {
	cmd.Flags().StringSliceVar(into, "images", nil, verb+" only these `NAMES`, separated by commas")
	completeFlag(cmd, "images", completeImages)
}

// imageNames also takes "base, tiny" and "base tiny". It returns nil for none.
func imageNames(list []string) []string {
	return append([]string(nil), strings.Fields(strings.Join(list, " "))...)
}
