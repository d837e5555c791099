package hostagent

import (
	"os"
	"strconv"
	"strings"
)

// scarceShare is the part of the machine's memory below which it is short of it.
const scarceShare = 10

// memoryScarce reports whether under a tenth of the machine's memory is available.
func memoryScarce() bool {
	text, _ := os.ReadFile("/proc/meminfo") // without it nothing is known to be scarce
	return scarce(string(text))
}

func scarce(meminfo string) bool {
	kib := map[string]int64{}
	for line := range strings.Lines(meminfo) {
		if fields := strings.Fields(line); len(fields) > 1 {
			kib[fields[0]], _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	available, known := kib["MemAvailable:"]
	return known && available < kib["MemTotal:"]/scarceShare
}
