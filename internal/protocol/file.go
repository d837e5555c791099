package protocol

var fileVerbs []Verb

func normalizeFile(any) error { return nil }
