package main

import "github.com/spf13/cobra"

func (a *app) processCommands() []*cobra.Command {
	return []*cobra.Command{a.exec(), a.shell(), a.attachProcess(), a.ps(), a.logs(), a.wait(), a.kill(), a.cp(), a.file()}
}
