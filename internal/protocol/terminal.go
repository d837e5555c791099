package protocol

var terminalVerbs []Verb

// normalizeTerminal is also given each exec, for its user and terminal.
func normalizeTerminal(any) error { return nil }
