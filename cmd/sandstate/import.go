package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/oci"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/rootfs"
	"github.com/sandstate/sandstate/schemas"
)

// importing is one run of `image import`.
type importing struct {
	oci.Options
	arch     string
	replace  bool
	progress *display.Progress
}

func (a *app) imageImport() *cobra.Command {
	job := importing{Options: oci.Options{Stdin: os.Stdin}}
	cmd := &cobra.Command{
		Use:   "import IMAGE SOURCE",
		Short: "Make an image of a container image or a root tarball",
		Long: `Make an image of SOURCE: a docker save file, an OCI layout (a folder or its tar),
a root tarball, - for any of those on stdin, or else the name of an image in a
registry, which is read with Docker's credentials. Files may be compressed with
gzip, xz or zstd. The image keeps the source's environment and working directory.`,
		Example: `  sandstate image import python python:3.13-slim
  sandstate image import app ./app.tar --ref app:v2 --replace
  docker save app | sandstate image import app -`,
		Args: takes("IMAGE", "SOURCE"), SuggestFor: []string{"pull", "load", "add"},
		ValidArgsFunction: inTurn(a.completeOwnImages, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := schemas.CheckName(schemas.KindImage, args[0]); err != nil {
				return err
			}
			if args[1] == "-" && term.IsTerminal(int(os.Stdin.Fd())) {
				return schemas.Errorf(schemas.CodeInvalid, "the source - reads an archive from stdin, which is a terminal: pipe one in")
			}
			c, err := a.client()
			if err != nil {
				return err
			}
			job.progress = display.NewProgress(os.Stderr)
			image, err := job.run(cmd.Context(), c, args[0], args[1], a.key)
			if job.progress.Close(); err != nil {
				return err
			}
			return a.print(image, func(w io.Writer) error { return display.Imported(w, image) })
		},
	}
	cmd.Flags().BoolVar(&job.replace, "replace", false, "take the place of an image of this name")
	cmd.Flags().StringVar(&job.Ref, "ref", "", "the `NAME`, tag or digest of one of several images in a file or folder")
	cmd.Flags().StringVar(&job.arch, "arch", "", "the `ARCH` to pick where the hosts have several (default the commonest)")
	cmd.Flags().BoolVar(&job.PlainHTTP, "plain-http", false, "allow a registry without TLS, as those on loopback always are")
	return a.keyed(cmd)
}

func (job *importing) run(ctx context.Context, c *client.Client, name, source, key string) (image schemas.Image, err error) {
	if job.Archs, err = archsToImport(ctx, c, job.arch); err != nil {
		return image, err
	}
	// The host would say so too, but only after the download. A key may be a repeat's.
	if !job.replace && key == "" {
		if _, err := c.Image(name).Get(ctx); err == nil {
			return image, schemas.Errorf(schemas.CodeAlreadyExists, "image %q already exists: choose another name, or give --replace", name)
		}
	}
	packed, err := rootfs.TempFile("")
	if err != nil {
		return image, err
	}
	defer func() { _ = packed.Close() }()
	req, err := job.pack(ctx, source, packed)
	if err != nil {
		return image, err
	}
	return c.Image(name).Import(ctx, &sending{packed, req.Size, job.progress}, req, client.IdempotencyKey(key))
}

// archsToImport lists the hosts' architectures, the commonest first, or the one asked for.
func archsToImport(ctx context.Context, c *client.Client, asked string) ([]string, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	count := map[string]int{}
	for _, h := range hosts {
		if h.State == schemas.HostAlive {
			count[h.Platform.Arch]++
		}
	}
	archs := slices.Sorted(maps.Keys(count))
	slices.SortStableFunc(archs, func(a, b string) int { return count[b] - count[a] })
	switch asked = protocol.ParseArch(asked); {
	case len(archs) == 0:
		return nil, client.ErrNoHost
	case asked == "":
		return archs, nil
	case count[asked] == 0:
		return nil, schemas.Errorf(schemas.CodeIncompatible, "no host has the architecture %s: they run %s", asked, strings.Join(archs, " and "))
	}
	return []string{asked}, nil
}

// pack writes the source as one compressed root tar, and returns the request for it.
func (job *importing) pack(ctx context.Context, source string, to *os.File) (req schemas.ImportRequest, err error) {
	job.Progress = job.progress.Bytes
	found, err := oci.Read(ctx, source, job.Options)
	if err != nil {
		return req, err
	}
	defer found.Tree.Close()
	job.progress.Step("packing the files")
	digest := sha256.New()
	w, err := zstd.NewWriter(io.MultiWriter(to, digest), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return req, err
	}
	if err := errors.Join(found.Tree.WriteTar(ctx, w), w.Close()); err != nil {
		return req, err
	}
	req = schemas.ImportRequest{
		SHA256: hex.EncodeToString(digest.Sum(nil)), Arch: found.Arch, Env: found.Env, Cwd: found.Cwd, Source: found.Source, Replace: job.replace,
	}
	req.Size, err = to.Seek(0, io.SeekEnd)
	return req, err
}

// sending shows how far a file has been read.
type sending struct {
	io.ReadSeeker
	size     int64
	progress *display.Progress
}

func (s *sending) Read(p []byte) (int, error) {
	n, err := s.ReadSeeker.Read(p)
	if at, _ := s.Seek(0, io.SeekCurrent); at < s.size {
		s.progress.Bytes("sending the files", at, s.size)
	} else {
		s.progress.Step("making the disk")
	}
	return n, err
}
