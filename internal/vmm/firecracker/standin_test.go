package firecracker

func runStandIn([]string) error { return nil }
