package pid1

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	networkDevice = "eth0"
	// deviceQueue holds a packet from each connection that a host allows, and more.
	deviceQueue = 1024
)

// OpenNetwork makes a tun device with the default route, and returns its file.
func (m *Machine) OpenNetwork(address netip.Prefix, gateway netip.Addr, mtu int) (*os.File, error) {
	const path = "/dev/net/tun"
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, guestproto.Errorf(guestproto.CodeIncompatible, "this sandbox's kernel has no tun driver: %v", err)
	}
	if err := raiseDevice(fd, address, gateway, mtu); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("bring up %s: %w", networkDevice, err)
	}
	// No connection may skip the answer by which a new host resets it.
	warn(os.WriteFile("/proc/sys/net/ipv4/tcp_invalid_ratelimit", []byte("0"), 0))
	warn(useResolver("/etc", gateway))
	return os.NewFile(uintptr(fd), path), nil
}

func raiseDevice(tun int, address netip.Prefix, gateway netip.Addr, mtu int) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	req, err := unix.NewIfreq(networkDevice)
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(tun, unix.TUNSETIFF, req); err != nil {
		return err
	}
	// Otherwise an idle guest would keep asking for routers. A kernel may have no IPv6.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+networkDevice+"/disable_ipv6", []byte("1"), 0)
	for _, step := range []struct {
		request uint
		fill    func()
	}{
		{unix.SIOCSIFMTU, func() { req.SetUint32(uint32(mtu)) }},
		{unix.SIOCSIFTXQLEN, func() { req.SetUint32(deviceQueue) }},
		{unix.SIOCSIFADDR, func() { _ = req.SetInet4Addr(address.Addr().AsSlice()) }},
		{unix.SIOCSIFNETMASK, func() { _ = req.SetInet4Addr(net.CIDRMask(address.Bits(), 32)) }},
		{unix.SIOCSIFFLAGS, func() { req.SetUint16(unix.IFF_UP | unix.IFF_RUNNING | unix.IFF_NOARP) }},
	} {
		step.fill()
		if err := unix.IoctlIfreq(socket, step.request, req); err != nil {
			return err
		}
	}
	return addDefaultRoute(socket, gateway)
}

func addDefaultRoute(socket int, gateway netip.Addr) error {
	all := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := struct { // struct rtentry
		_                  uint64
		dst, gateway, mask unix.RawSockaddrInet4
		flags              uint16
		_                  [62]byte
	}{dst: all, mask: all, gateway: unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: gateway.As4()}, flags: unix.RTF_UP | unix.RTF_GATEWAY}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 {
		return fmt.Errorf("add the default route: %w", errno)
	}
	return nil
}

// resolverMark is an attribute of /etc, set once the image's resolv.conf is gone.
const resolverMark = "user.sandstate.resolver"

// useResolver replaces the resolv.conf that came with the image, which names
// the servers of whatever machine built that. On later boots the file is the
// user's, and is only made to name a server if it names none.
func useResolver(etc string, server netip.Addr) error {
	path := filepath.Join(etc, "resolv.conf")
	if err := os.MkdirAll(etc, 0o755); err != nil {
		return err
	}
	_, err := unix.Getxattr(etc, resolverMark, nil)
	first := errors.Is(err, unix.ENODATA)
	if _, err := os.Stat(path); first || err != nil {
		_ = os.Remove(path) // a link would lead to a service that does not run here
	}
	err = edit(path, func(old string) string {
		for line := range strings.Lines(old) {
			if strings.HasPrefix(line, "nameserver") {
				return old
			}
		}
		return "nameserver " + server.String() + "\n" + old
	})
	if err != nil || !first {
		return err
	}
	return os.NewSyscallError("mark "+etc, unix.Setxattr(etc, resolverMark, []byte("1"), 0))
}
