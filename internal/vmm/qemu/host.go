package qemu

import (
	"os"
	"strconv"
	"strings"
)

// hostCPU is what /proc/cpuinfo says of the first processor.
type hostCPU struct {
	model string
	// tscKHz is the rate of x86's time stamp counter, or 0 if unknown.
	tscKHz int
}

func readHostCPU() hostCPU {
	text, _ := os.ReadFile("/proc/cpuinfo") // QEMU itself does not start without /proc
	return parseCPUInfo(string(text))
}

func parseCPUInfo(text string) (cpu hostCPU) {
	first, _, _ := strings.Cut(text, "\n\n")
	var model []string
	for line := range strings.Lines(first) {
		name, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch strings.TrimSpace(name) {
		case "vendor_id", "cpu family", "model", "CPU implementer", "CPU architecture", "CPU part":
			model = append(model, value)
		case "bogomips":
			// Linux derives this from the counter's rate; "cpu MHz" follows the load.
			if mips, err := strconv.ParseFloat(value, 64); err == nil {
				cpu.tscKHz = int(mips * 500)
			}
		}
	}
	cpu.model = strings.Join(model, "/")
	return cpu
}
