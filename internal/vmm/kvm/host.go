// Package kvm finds out what this machine offers a hypervisor: its processor,
// and whether its KVM can run a guest.
package kvm

import (
	"errors"
	"os"
	"strconv"
	"strings"
)

// Open says why /dev/kvm does not open, or returns nil. One that opens may
// still be useless: see [Trial].
func Open() error {
	f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return errors.New("this machine has no /dev/kvm")
	case errors.Is(err, os.ErrPermission):
		return errors.New("this user may not open /dev/kvm (the group kvm may)")
	case err != nil:
		return err
	}
	return f.Close()
}

// CPU is what /proc/cpuinfo says of the first processor.
type CPU struct {
	// Model is the vendor, family and model, as in AuthenticAMD/25/17.
	Model string
	// Stepping tells apart processors of one model, whose features may differ.
	Stepping string
	// TSCKHz is the rate of x86's time stamp counter, or 0 if unknown.
	TSCKHz int
}

// HostCPU describes this machine's processor.
func HostCPU() CPU {
	text, _ := os.ReadFile("/proc/cpuinfo") // no VMM starts without /proc
	return parseCPUInfo(string(text))
}

func parseCPUInfo(text string) (cpu CPU) {
	first, _, _ := strings.Cut(text, "\n\n")
	var model []string
	for line := range strings.Lines(first) {
		name, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch strings.TrimSpace(name) {
		case "vendor_id", "cpu family", "model", "CPU implementer", "CPU architecture", "CPU part":
			model = append(model, value)
		case "stepping", "CPU variant":
			cpu.Stepping = value
		case "bogomips":
			// Linux derives this from the counter's rate; "cpu MHz" follows the load.
			if mips, err := strconv.ParseFloat(value, 64); err == nil {
				cpu.TSCKHz = int(mips * 500)
			}
		}
	}
	cpu.Model = strings.Join(model, "/")
	return cpu
}
