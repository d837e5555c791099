package main

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/filecopy"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) file() *cobra.Command {
	commands := []*cobra.Command{a.fileLs(), a.fileStat(), a.fileMkdir(), a.fileMv(), a.fileRm(), a.fileChmod(), a.fileLn()}
	for _, cmd := range commands {
		cmd.ValidArgsFunction = withColon(a.completeAnySandbox)
	}
	return parent(&cobra.Command{
		Use:   "file",
		Short: "List and change the files of a sandbox or a drive",
		Long: `List and change a sandbox's files, with no need of any program in its image. A
relative path starts where commands do. To read and write files, use cp. NAME may
also be a drive's, and drive:NAME:PATH is one even if a sandbox has that name.`,
		Example: `  sandstate file ls web:/srv
  sandstate file mv web:/srv/new /srv/site`,
	}, commands...)
}

// place connects to the sandbox or the drive of a NAME:PATH.
func (a *app) place(ctx context.Context, text string) (filecopy.Files, filecopy.Place, error) {
	place, err := filecopy.ParseRemote(text)
	if err != nil {
		return nil, place, err
	}
	c, err := a.client()
	if err != nil {
		return nil, place, err
	}
	s, err := place.Open(ctx, c)
	return s, place, err
}

// changePath makes a change to a NAME:PATH, which prints nothing but its JSON.
func (a *app) changePath(ctx context.Context, text string, do func(filecopy.Files, filecopy.Place) (schemas.FileOperation, error)) error {
	s, place, err := a.place(ctx, text)
	if err != nil {
		return err
	}
	op, err := do(s, place)
	if err != nil {
		return err
	}
	return a.print(op, nil)
}

func (a *app) fileLs() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls NAME:PATH",
		Short: "List a folder",
		Long:  "List all of a folder's entries, in the order of their names' bytes. With --json each is a line.",
		Example: `  sandstate file ls web:
  sandstate file ls web:/etc --json`,
		Args: takes("NAME:PATH"), SuggestFor: likeLs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if schemas.CheckName(schemas.KindSandbox, args[0]) == nil {
				args[0] += ":"
			}
			s, place, err := a.place(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			out := bufio.NewWriter(os.Stdout)
			return cmp.Or(a.listFiles(cmd.Context(), out, s, place.Path), out.Flush())
		},
	}
	// The listing is always that of ls -la, but fingers type these anyway.
	cmd.Flags().BoolP("long", "l", false, "")
	cmd.Flags().BoolP("all", "a", false, "")
	cmd.Flags().Lookup("long").Hidden, cmd.Flags().Lookup("all").Hidden = true, true
	return cmd
}

// listFiles lists a folder, or shows anything else by itself.
func (a *app) listFiles(ctx context.Context, w io.Writer, s filecopy.Files, path string) error {
	show := func(info client.FileInfo) error {
		if a.json {
			return writeJSON(w, info.Entry)
		}
		return display.FileLine(w, *info.Entry)
	}
	// A link may lead nowhere, or in a circle.
	if info, err := s.Stat(ctx, path); err != nil && schemas.CodeOf(err) != schemas.CodeNotFound && schemas.CodeOf(err) != schemas.CodeInvalid {
		return err
	} else if !info.Mode.IsDir() {
		if info, err = s.Lstat(ctx, path); err != nil {
			return err
		}
		return show(info)
	}
	for info, err := range s.ReadDir(ctx, path) {
		if err == nil {
			err = show(info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// describePath is Lstat or Stat, with an Entry or an error.
func describePath(ctx context.Context, s filecopy.Files, path string, follow bool) (client.FileInfo, error) {
	info, err := s.Lstat(ctx, path)
	if err == nil && follow && info.Entry.Type == schemas.FileSymlink {
		return s.Stat(ctx, path)
	}
	return info, err
}

func (a *app) fileStat() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:     "stat NAME:PATH",
		Short:   "Show a path's type, size, mode, owners and time",
		Example: `  sandstate file stat web:/bin/sh -L`,
		Args:    takes("NAME:PATH"), SuggestFor: likeGet,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, place, err := a.place(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			info, err := describePath(cmd.Context(), s, place.Path, follow)
			if err != nil {
				return err
			}
			return a.print(info.Entry, func(w io.Writer) error { return display.File(w, *info.Entry) })
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "L", false, "describe what a link leads to")
	return cmd
}

func (a *app) fileMkdir() *cobra.Command {
	var req schemas.MkdirRequest
	var mode string
	cmd := &cobra.Command{
		Use:     "mkdir NAME:PATH",
		Short:   "Make a folder",
		Example: `  sandstate file mkdir -p web:/srv/site/keys --mode 700`,
		Args:    takes("NAME:PATH"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Mode, err = filecopy.ApplyMode(mode, 0o755, true); err != nil {
				return err
			} else if req.Mode == 0 {
				return usage(cmd, "a new folder needs some permission; chmod can take it away")
			}
			return a.changePath(cmd.Context(), args[0], func(s filecopy.Files, p filecopy.Place) (schemas.FileOperation, error) {
				req.Path = p.Path
				return s.Mkdir(cmd.Context(), req, a.once())
			})
		},
	}
	cmd.Flags().BoolVarP(&req.Parents, "parents", "p", false, "make missing parents, and accept a folder that exists")
	cmd.Flags().StringVarP(&mode, "mode", "m", "755", "its permissions, as a `MODE` of chmod")
	return a.keyed(cmd)
}

func (a *app) fileMv() *cobra.Command {
	req := schemas.MovePathRequest{Into: true}
	cmd := &cobra.Command{
		Use:   "mv NAME:PATH [NAME:]PATH",
		Short: "Move a file or folder within a sandbox or a drive",
		Long:  "Move a file or folder. As with mv, it goes inside a destination that is a folder.",
		Example: `  sandstate file mv web:draft.txt final.txt
  sandstate file mv -f web:/tmp/app web:/usr/local/bin`,
		Args: takes("NAME:PATH", "DESTINATION"), SuggestFor: []string{"move", "rename"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.changePath(cmd.Context(), args[0], func(s filecopy.Files, p filecopy.Place) (op schemas.FileOperation, err error) {
				req.Path = p.Path
				if req.To, err = p.Beside(args[1]); err != nil {
					return op, err
				}
				return s.MovePath(cmd.Context(), req, a.once())
			})
		},
	}
	cmd.Flags().BoolVarP(&req.Replace, "force", "f", false, "replace what is there")
	return a.keyed(cmd)
}

func (a *app) fileRm() *cobra.Command {
	var recursive, force bool
	cmd := &cobra.Command{
		Use:   "rm NAME:PATH...",
		Short: "Remove files, links and folders",
		Example: `  sandstate file rm web:a.txt web:b.txt
  sandstate file rm -rf web:/srv/site`,
		Args: takes("NAME:PATH..."), SuggestFor: append([]string{"rmdir"}, likeRm...),
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.key != "" && len(args) > 1 {
				return usage(cmd, "an idempotency key goes with one path")
			}
			return a.each(cmd.Context(), args, func(arg string) error {
				return a.changePath(cmd.Context(), arg, func(s filecopy.Files, p filecopy.Place) (schemas.FileOperation, error) {
					op, err := s.RemovePath(cmd.Context(), schemas.RemovePathRequest{Path: p.Path, Recursive: recursive}, a.once())
					if force && schemas.CodeOf(err) == schemas.CodeNotFound { // unless it is the sandbox that is missing
						op = schemas.FileOperation{Verb: schemas.VerbRemovePath, Path: p.Path}
						_, err = s.Lstat(cmd.Context(), "/")
					}
					return op, err
				})
			})
		},
	}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove a folder with all that it holds")
	cmd.Flags().BoolVarP(&force, "force", "f", false, "accept a path that does not exist")
	return a.keyed(cmd)
}

func (a *app) fileChmod() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "chmod MODE NAME:PATH",
		Short: "Set a path's permissions",
		Long:  "Set the permissions of a path, or of what it links to. A mode that begins with a dash follows --.",
		Example: `  sandstate file chmod 600 web:.ssh/id_ed25519
  sandstate file chmod +x web:run.sh`,
		Args: takes("MODE", "NAME:PATH"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if strings.Contains(args[0], ":") {
				args[0], args[1] = args[1], args[0]
			}
			bits, err := filecopy.ApplyMode(args[0], 0, false)
			if err != nil {
				return err
			}
			return a.changePath(cmd.Context(), args[1], func(s filecopy.Files, p filecopy.Place) (op schemas.FileOperation, err error) {
				if _, octal := filecopy.OctalMode(args[0]); !octal {
					info, err := describePath(cmd.Context(), s, p.Path, true)
					if err != nil {
						return op, err
					}
					bits, _ = filecopy.ApplyMode(args[0], info.Entry.Mode, info.Mode.IsDir()) // it was read above
				}
				return s.Chmod(cmd.Context(), p.Path, filecopy.FileMode(bits), a.once())
			})
		},
	})
}

func (a *app) fileLn() *cobra.Command {
	var req schemas.SymlinkRequest
	cmd := &cobra.Command{
		Use:     "ln TARGET NAME:PATH",
		Short:   "Make a symbolic link",
		Long:    "Make NAME:PATH a symbolic link that holds TARGET, which need not exist. There is no -s, which names the server.",
		Example: `  sandstate file ln -f releases/7 web:/srv/current`,
		Args:    takes("TARGET", "NAME:PATH"), SuggestFor: []string{"link", "symlink"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.changePath(cmd.Context(), args[1], func(s filecopy.Files, p filecopy.Place) (schemas.FileOperation, error) {
				req.Path, req.Target = p.Path, strings.TrimPrefix(args[0], p.Name+":")
				return s.Symlink(cmd.Context(), req, a.once())
			})
		},
	}
	cmd.Flags().BoolVarP(&req.Replace, "force", "f", false, "replace a file or a link, in one step")
	return a.keyed(cmd)
}
