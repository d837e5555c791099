package protocol

var portVerbs []Verb

func normalizePort(any) error { return nil }
