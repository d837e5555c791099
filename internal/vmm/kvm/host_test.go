package kvm

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHostCPUIsTheFirstProcessor(t *testing.T) {
	x86 := "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\nmodel name\t: EPYC\nstepping\t: 1\nbogomips\t: 5200.00\n\nmodel\t\t: 1\n"
	require.Equal(t, CPU{"AuthenticAMD/25/17", "1", 2600000}, parseCPUInfo(x86))
	arm := "BogoMIPS\t: 50.00\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x3\nCPU part\t: 0xd0c\n"
	require.Equal(t, CPU{"0x41/8/0xd0c", "0x3", 0}, parseCPUInfo(arm))
}
