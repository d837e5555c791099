package vmmtest

import (
	"os"
	"testing"
)

// NeedFirecracker skips a test that needs the real Firecracker and jailer, KVM
// and root, unless `make test-firecracker` has provided them. That target runs
// the tests whose names begin with TestReal.
func NeedFirecracker(t testing.TB) {
	t.Helper()
	if os.Getenv("SANDSTATE_TEST_FIRECRACKER") != "1" {
		t.Skip("needs the real Firecracker: run make test-firecracker")
	}
}
