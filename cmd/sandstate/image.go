package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) image() *cobra.Command {
	return parent(&cobra.Command{
		Use:   "image",
		Short: "Make, list and delete the images that sandboxes start from",
		Example: `  sandstate image import python python:3.13-slim
  sandstate image commit ready web
  sandstate create job --image ready`,
	}, a.imageImport(), a.imageCommit(), a.imageGet(), a.imageLs(), a.imageRm())
}

func (a *app) imageCommit() *cobra.Command {
	var req schemas.CommitRequest
	cmd := &cobra.Command{
		Use:   "commit IMAGE SANDBOX",
		Short: "Make an image of a sandbox",
		Long: `Make an image of a sandbox's root disk and memory, without its volumes, labels
and --env settings. Any secret in its files or processes is in the image too.
Of a sandbox that is stopped or has volumes, the image holds only the root disk.`,
		Example: `  sandstate image commit ready web
  sandstate image commit ready web --at clean --replace`,
		Args: takes("IMAGE", "SANDBOX"), ValidArgsFunction: inTurn(a.completeOwnImages, a.completeAnySandbox), SuggestFor: []string{"create", "build"},
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Sandbox = args[1]
			return report(a, "committing "+args[1], nil, display.Committed, func(c *client.Client) (schemas.Image, error) {
				return c.Image(args[0]).Commit(cmd.Context(), req, a.once())
			})
		},
	}
	cmd.Flags().Var(flagtype.Name(&req.At, "checkpoint"), "at", "the checkpoint to make it of (default the present)")
	cmd.Flags().BoolVar(&req.Replace, "replace", false, "take the place of an image of this name")
	completeFlag(cmd, "at", a.checkpointsOf(1))
	return a.keyed(cmd)
}

func (a *app) imageGet() *cobra.Command {
	return &cobra.Command{
		Use:     "get IMAGE",
		Short:   "Show an image, and where it came from",
		Example: "  sandstate image get python",
		Args:    takes("IMAGE"), ValidArgsFunction: inTurn(a.completeAnyImage), SuggestFor: []string{"inspect", "show"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "reading "+args[0], nil, display.Image, func(c *client.Client) (schemas.Image, error) {
				return c.Image(args[0]).Get(cmd.Context())
			})
		},
	}
}

func (a *app) imageLs() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Short:   "List the namespace's images, and those that all share",
		Example: "  sandstate image ls",
		Args:    takes(), SuggestFor: likeLs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return report(a, "listing images", nil, display.Images, func(c *client.Client) (list schemas.ImageList, err error) {
				list.Images, err = c.Images(cmd.Context())
				return list, err
			})
		},
	}
}

func (a *app) imageRm() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "rm IMAGE...",
		Short: "Delete images",
		Long: `Delete images. Sandboxes made from them carry on. If one cannot be deleted, the
others still are.`,
		Example: "  sandstate image rm ready",
		Args:    takes("IMAGE..."), ValidArgsFunction: a.completeOwnImages, SuggestFor: likeRm,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd.Context(), args, func(name string) error {
				deleted := func(w io.Writer, _ schemas.Image) error { return display.Line(w, "image %s is deleted", name) }
				return report(a, "deleting "+name, nil, deleted, func(c *client.Client) (schemas.Image, error) {
					return c.Image(name).Remove(cmd.Context(), a.once())
				})
			})
		},
	})
}
