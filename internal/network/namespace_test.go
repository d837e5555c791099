package network

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/network/networktest"
	"github.com/sandstate/sandstate/schemas"
)

// isolated runs the test again in a new network namespace, and reports true
// there. That has only a loopback device, which also answers for the addresses.
func isolated(t *testing.T, addresses ...string) bool {
	const variable = "SANDSTATE_TEST_ISOLATED"
	if os.Getenv(variable) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		if os.Getuid() != 0 {
			cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
			cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		}
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() == noRights {
			t.Skipf("cannot make a network namespace: %v", err)
		}
		require.NoError(t, err, "%s", out)
		return false
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(socket)
	devices, err := net.Interfaces()
	require.NoError(t, err)
	for _, device := range devices {
		require.Zero(t, device.Flags&net.FlagUp, "this is not a new namespace")
	}
	req, _ := unix.NewIfreq("lo")
	req.SetUint16(unix.IFF_UP)
	if unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, req) != nil {
		os.Exit(noRights)
	}
	for i, address := range addresses {
		req, _ := unix.NewIfreq("lo:" + string(rune('a'+i)))
		require.NoError(t, req.SetInet4Addr(netip.MustParseAddr(address).AsSlice()))
		require.NoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFADDR, req))
	}
	return true
}

const noRights = 77

func TestANameOpensTheAddressItResolvesTo(t *testing.T) {
	if !isolated(t, "11.0.0.1", "12.0.0.1", "10.0.0.1") {
		return
	}
	serve := func(address string) netip.AddrPort { return networktest.TCP(t, address+":443", networktest.Echo) }
	wild, exact, private := serve("11.0.0.1"), serve("12.0.0.1"), serve("10.0.0.1")
	zone := []string{"www.a.test. A 11.0.0.1", "b.test. A 12.0.0.1", "inner.a.test. A 10.0.0.1"}
	hello := []byte("hello")

	g := newGuest(t, "*.a.test,b.test", zone...)
	g.requireRefused(wild)
	g.ask("www.a.test", dns.TypeA)
	requireEcho(t, g.dial(wild), hello)
	requireEcho(t, g.dialUDP(networktest.UDPEcho(t, wild.String())), hello)
	g.ask("inner.a.test", dns.TypeA)
	g.requireRefused(private)
	require.Equal(t, []schemas.Denial{
		{Protocol: "tcp", Address: "11.0.0.1", Port: 443}, {Protocol: "tcp", Name: "inner.a.test", Address: "10.0.0.1", Port: 443},
	}, g.denied())
	g.Enforce(policy(t, "*.a.test,10.0.0.0/24"))
	requireEcho(t, g.dial(private), hello)

	moved := newGuest(t, "b.test", zone...)
	requireEcho(t, moved.dial(exact), hello) // to an address that the guest has kept from another host
	require.Empty(t, moved.denied())

	g = newGuest(t, "open", zone...)
	g.ask("www.a.test", dns.TypeA)
	named, unnamed := g.dial(wild), g.dial(exact)
	g.Enforce(policy(t, "*.a.test"))
	requireEcho(t, named, hello)
	_, err := unnamed.Read(hello)
	require.ErrorContains(t, err, "reset")
}
