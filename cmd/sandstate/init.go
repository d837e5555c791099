package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/install"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) init() *cobra.Command {
	var opts install.Options
	var images []string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create streams and buckets, and upload the images",
		Long: `Create sandstate's streams and buckets in JetStream, and upload what setup made.

It can be run again at any time, and keeps replicas and caps unless told otherwise.
Snapshots go into buckets, which are capped so that they cannot fill JetStream and
stop the log. For more room, raise a cap or add a bucket.`,
		Example: `  sandstate init
  sandstate init --replicas 3 --max-bytes 500G
  sandstate init --bucket 1 --max-bytes 1T     # add a second bucket`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkStorage(cmd, opts); err != nil {
				return err
			}
			ctx := cmd.Context()
			js, err := a.jetStream("sandstate init")
			if err != nil {
				return err
			}
			defer js.Conn().Close()
			if err := connect.Missing(ctx, js.Conn()); errors.Is(err, connect.ErrNoJetStream) || errors.Is(err, streams.ErrRestoring) {
				return err
			}
			progress := display.NewProgress(os.Stderr)
			defer progress.Close()
			if err := install.Storage(ctx, js, opts, progress); err != nil {
				return err
			}
			assets, err := guestos.Load("")
			if schemas.CodeOf(err) == schemas.CodeNotFound && len(images) == 0 {
				progress.Note("no image was uploaded: %v, and then init again", err)
				return nil
			} else if err != nil {
				return err
			}
			return install.Images(ctx, js, assets, imageNames(images), progress)
		},
	}
	storageFlags(cmd, &opts)
	imagesFlag(cmd, &images, "upload")
	return cmd
}

func checkStorage(cmd *cobra.Command, opts install.Options) error {
	if opts.Replicas > 5 {
		return usage(cmd, "JetStream allows at most 5 replicas")
	}
	if opts.MaxBytes != 0 && opts.MaxBytes < 1<<20 {
		return usage(cmd, "--max-bytes must be at least 1MiB: give a unit, as in 50G")
	}
	return nil
}

func storageFlags(cmd *cobra.Command, opts *install.Options) {
	f := cmd.Flags()
	f.Var(flagtype.Count(&opts.Replicas, 1), "replicas", "copies of everything, each on another server (default 1)")
	f.Var(flagtype.Size(&opts.MaxBytes), "max-bytes", "the bucket's cap (default up to 80% of the storage that JetStream has left)")
	f.Var(flagtype.Count(&opts.Bucket, 0), "bucket", "the bucket to create or to cap (default 0)")
}
