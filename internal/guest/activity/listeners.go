package activity

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
)

// Listeners finds who listens on TCP ports. It is asked at every snapshot, so it
// searches the processes only for a socket that it has not seen before.
type Listeners struct {
	mu sync.Mutex
	// sessions holds, by a socket's name, the sessions that had it open.
	sessions map[string][]int
}

// Sessions returns the ids of the sessions in which a socket listens.
func (l *Listeners) Sessions() (map[int]bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sockets, fresh := map[string][]int{}, map[string][]int{}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		names, err := listening(table)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, name := range names {
			var known bool
			if sockets[name], known = l.sessions[name]; !known {
				fresh[name] = nil
			}
		}
	}
	if len(fresh) > 0 {
		findHolders(fresh)
	}
	found := map[int]bool{}
	for name := range sockets {
		sockets[name] = append(sockets[name], fresh[name]...)
		for _, session := range sockets[name] {
			found[session] = true
		}
	}
	l.sessions = sockets
	return found, nil
}

// listening names a table's listening sockets as /proc/PID/fd does. The kernel
// lists them before all others.
func listening(table string) (names []string, err error) {
	const stateField, inodeField, stateListen = 3, 9, "0A"
	f, err := os.Open(table)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	for lines.Scan(); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inodeField || fields[stateField] != stateListen {
			break
		}
		names = append(names, "socket:["+fields[inodeField]+"]")
	}
	return names, lines.Err()
}

// findHolders adds to each socket the sessions that have it open. Processes come
// and go meanwhile, so what cannot be read is passed over.
func findHolders(sockets map[string][]int) {
	processes, _ := os.ReadDir("/proc")
	for _, p := range processes {
		session := sessionOf(p.Name())
		if session == 0 {
			continue
		}
		dir := "/proc/" + p.Name() + "/fd/"
		descriptors, _ := os.ReadDir(dir)
		for _, fd := range descriptors {
			name, _ := os.Readlink(dir + fd.Name())
			if holders, wanted := sockets[name]; wanted {
				sockets[name] = append(holders, session)
			}
		}
	}
}

// sessionOf returns zero for a kernel thread, and for what is no process.
func sessionOf(pid string) int {
	if _, err := strconv.Atoi(pid); err != nil {
		return 0
	}
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	// The program's name comes first, and may hold spaces and brackets.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 4 {
		return 0
	}
	session, _ := strconv.Atoi(string(fields[3]))
	return session
}
