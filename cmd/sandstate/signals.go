package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// catchSignals returns a context that the first SIGINT or SIGTERM ends, with
// an exitStatus as its cause. The second ends the program at once.
func (a *app) catchSignals(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	a.signals = make(chan os.Signal, 2)
	signal.Notify(a.signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		cancel(killedBy(<-a.signals))
		os.Exit(int(killedBy(<-a.signals)))
	}()
	return ctx
}

// takeSignals hands the signals to the caller instead. A closed stdout becomes
// an error of the write, so that the process can be told of that too.
func (a *app) takeSignals() <-chan os.Signal {
	taken := make(chan os.Signal, 3)
	signal.Notify(taken, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(taken, syscall.SIGHUP)
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Stop(a.signals)
	return taken
}

func killedBy(s os.Signal) exitStatus { return exitStatus(128 + s.(syscall.Signal)) }
