package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/guestos"
)

// emulated shares the commands among hosts, since one keeps only about a core
// busy, and returns the highest status.
func (j job) emulated(ctx context.Context, work string, assets guestos.Assets) (worst int, err error) {
	system, err := prepareSystem(ctx)
	if err != nil {
		return 0, fmt.Errorf("build the emulated host: %w", err)
	}
	commands, err := j.pack(ctx, work, assets)
	if err != nil {
		return 0, err
	}
	if len(commands) == 0 {
		return 0, fmt.Errorf("no test matches %q", j.run)
	}
	queue := make(chan []string, len(commands))
	for _, argv := range commands {
		queue <- argv
	}
	close(queue)

	var mu sync.Mutex
	var failed []string
	g, ctx := errgroup.WithContext(ctx)
	hosts := min(j.hosts, len(commands))
	for i := range hosts {
		g.Go(func() error {
			h, err := boot(ctx, filepath.Join(work, fmt.Sprint("host", i)), work, system)
			if err != nil {
				return fmt.Errorf("start the emulated host: %w", err)
			}
			defer h.close()
			if hosts > 1 {
				label := fmt.Sprintf("[%d] ", i+1)
				h.stdout, h.stderr = &labelled{to: os.Stdout, label: label}, &labelled{to: os.Stderr, label: label}
			}
			for argv := range queue {
				status, err := h.run("/payload/src", argv...)
				if err != nil {
					return err
				}
				mu.Lock()
				if worst = max(worst, status); status != 0 {
					failed = append(failed, argv[len(argv)-1])
				}
				mu.Unlock()
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil || j.script != "" {
		return worst, err
	}
	say(strings.TrimSpace(fmt.Sprintf("%d of %d tests failed %s", len(failed), len(commands), strings.Join(failed, " "))))
	return worst, nil
}

// labelled writes whole lines, each after a label.
type labelled struct {
	to      io.Writer
	label   string
	partial []byte
}

func (l *labelled) Write(p []byte) (int, error) {
	l.partial = append(l.partial, p...)
	for {
		line, rest, whole := bytes.Cut(l.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		l.partial = rest
		if _, err := fmt.Fprintf(l.to, "%s%s\n", l.label, line); err != nil {
			return 0, err
		}
	}
}
