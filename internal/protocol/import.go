package protocol

var importVerbs []Verb

func normalizeImport(any) error { return nil }
