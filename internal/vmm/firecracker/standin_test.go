package firecracker

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// The stand-in is not Firecracker, and runs no guest. It checks requests against
// the API of 1.16: it refuses unknown and deprecated fields, files that are not
// there, calls in the wrong order, and what would hang the real program.

const (
	versionVar = "FIRECRACKER_TEST_VERSION"
	// The stand-in lists what it accepts in requestLog. A file named failNext
	// fails the next request, and one named dieNext ends it.
	requestLog, failNext, dieNext = "requests", "fail-next", "die-next"
	standInState                  = "stand-in state"
)

// installStandIn makes PATH hold nothing but stand-ins of these names.
func installStandIn(t *testing.T, versions map[string]string) {
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Symlink(self, filepath.Join(dir, "stand-in")))
	for name, version := range versions {
		script := fmt.Sprintf("#!/bin/sh\n%s=stand-in %s=%s exec \"${0%%/*}/stand-in\" \"$@\"\n", roleVar, versionVar, version)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755))
	}
	t.Setenv("PATH", dir)
}

type standIn struct {
	mu                 sync.Mutex
	log                io.Writer
	state              string // "", "Running" or "Paused"
	configured         []string
	tracking, resetDue bool
	snapshots          int
}

func runStandIn(args []string) error {
	switch strings.Join(args, " ") {
	case "--version":
		fmt.Printf("Firecracker v%s\n", os.Getenv(versionVar))
		return nil
	case "--snapshot-version":
		fmt.Println("v10.0.0")
		return nil
	case "--api-sock api.sock --level Error":
	default:
		return fmt.Errorf("stand-in: unexpected arguments %q", args)
	}
	log, err := os.Create(requestLog)
	if err != nil {
		return err
	}
	listener, err := net.Listen("unix", args[1])
	if err != nil {
		return err
	}
	return http.Serve(listener, &standIn{log: log})
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if os.Remove(dieNext) == nil {
		os.Exit(149)
	}
	body := json.NewDecoder(r.Body)
	body.DisallowUnknownFields()
	detail, err := "", errors.New("told to fail")
	if os.Remove(failNext) != nil {
		detail, err = s.handle(r.Method+" "+r.URL.Path, body)
	}
	if err != nil {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(map[string]string{"fault_message": "stand-in: " + err.Error()})
		return
	}
	fmt.Fprintln(s.log, strings.TrimSpace(r.URL.Path+" "+detail))
	w.WriteHeader(http.StatusNoContent)
}

func need(ok bool, what string) error {
	if !ok {
		return errors.New("needs " + what)
	}
	return nil
}

func exist(names ...string) (err error) {
	for _, name := range names {
		_, missing := os.Stat(name)
		err = errors.Join(err, missing, need(filepath.IsLocal(name), "a path that is the same on every host"))
	}
	return err
}

func (s *standIn) handle(call string, body *json.Decoder) (detail string, err error) {
	switch call {
	case "PUT /actions":
		var b struct {
			Type string `json:"action_type"`
		}
		err = errors.Join(body.Decode(&b), need(b.Type == "InstanceStart" && s.state == "", "a first start"),
			need(slices.Contains(s.configured, "PUT /boot-source"), "a kernel"))
		s.state = "Running"
		return b.Type, err
	case "PATCH /vm":
		return s.patch(body)
	case "PUT /snapshot/create":
		return s.create(body)
	case "PUT /snapshot/load":
		return s.load(body)
	}
	if s.state != "" || slices.Contains(s.configured, call) {
		return "", errors.New("configured twice, or after the start")
	}
	s.configured = append(s.configured, call)
	return s.configure(call, body)
}

func (s *standIn) configure(call string, body *json.Decoder) (detail string, err error) {
	switch id, isDrive := strings.CutPrefix(call, "PUT /drives/"); {
	case isDrive:
		var b struct {
			ID       string `json:"drive_id"`
			Path     string `json:"path_on_host"`
			Root     *bool  `json:"is_root_device"`
			ReadOnly bool   `json:"is_read_only"`
			Cache    string `json:"cache_type"`
		}
		err = errors.Join(body.Decode(&b), exist(b.Path), need(b.ID == id, "one id"), need(b.Root != nil && !*b.Root && !b.ReadOnly, "a plain writable drive"))
		return b.Cache, err
	case call == "PUT /machine-config":
		var b struct {
			CPUs  int  `json:"vcpu_count"`
			MiB   int  `json:"mem_size_mib"`
			Track bool `json:"track_dirty_pages"`
		}
		err = body.Decode(&b)
		s.tracking = b.Track
		return fmt.Sprintf("%d CPUs %d MiB", b.CPUs, b.MiB), err
	case call == "PUT /boot-source":
		var b struct {
			Kernel string `json:"kernel_image_path"`
			Initrd string `json:"initrd_path"`
			Args   string `json:"boot_args"`
		}
		err = body.Decode(&b)
		return "", errors.Join(err, exist(b.Kernel, b.Initrd), need(strings.Contains(b.Args, "console=ttyS0"), "a console"))
	case call == "PUT /vsock":
		var b struct {
			CID  int    `json:"guest_cid"`
			Path string `json:"uds_path"`
		}
		err = body.Decode(&b)
		return "", errors.Join(err, need(b.CID >= 3, "a guest's CID"), standInVsock(b.Path))
	default:
		return "", errors.New("unknown call")
	}
}

func (s *standIn) patch(body *json.Decoder) (string, error) {
	var b struct {
		State string `json:"state"`
	}
	switch err := body.Decode(&b); {
	case err != nil:
		return "", err
	case b.State == "Paused" && s.state == "Running":
		s.state = "Paused"
	case b.State != "Resumed" || s.state != "Paused":
		return "", fmt.Errorf("%q in the state %q", b.State, s.state)
	case !s.resetDue && strings.HasPrefix(os.Getenv(versionVar), "1.16."):
		return "", errors.New("a resume with no snapshot would hang vsock")
	default:
		s.state, s.resetDue = "Running", false
	}
	return b.State, nil
}

func (s *standIn) create(body *json.Decoder) (string, error) {
	var b struct {
		Type   string `json:"snapshot_type"`
		State  string `json:"snapshot_path"`
		Memory string `json:"mem_file_path"`
	}
	if err := errors.Join(body.Decode(&b), exist(b.Memory), need(s.state == "Paused", "a pause"), need(s.tracking, "dirty tracking")); err != nil {
		return "", err
	}
	s.snapshots++
	s.resetDue = true
	target, err := os.Readlink(b.Memory)
	return b.Type + " " + filepath.Base(target), errors.Join(err, os.WriteFile(b.State, fmt.Append(nil, standInState, s.snapshots), 0o600))
}

func (s *standIn) load(body *json.Decoder) (string, error) {
	var b struct {
		State  string `json:"snapshot_path"`
		Track  bool   `json:"track_dirty_pages"`
		Memory struct {
			Type string `json:"backend_type"`
			Path string `json:"backend_path"`
		} `json:"mem_backend"`
	}
	if err := errors.Join(body.Decode(&b), exist(b.State, b.Memory.Path, "disk0"), need(s.state == "" && s.configured == nil, "a fresh process")); err != nil {
		return "", err
	}
	if state, _ := os.ReadFile(b.State); !strings.HasPrefix(string(state), standInState) {
		return "", errors.New("that is no saved state")
	}
	s.state, s.tracking, s.resetDue = "Paused", b.Track, true
	target, err := os.Readlink(b.Memory.Path)
	return b.Memory.Type + " " + filepath.Base(target), errors.Join(err, standInVsock("guest.sock"))
}

// standInVsock hangs up on the first caller, as on a guest that is still booting.
// To the others it sends a greeting right behind its answer, and then echoes.
func standInVsock(path string) error {
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	go func() {
		for first := true; ; first = false {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				r := bufio.NewReader(conn)
				if line, _ := r.ReadString('\n'); line == "CONNECT 700\n" && !first {
					_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("OK 1073741824\nhello"), r))
				}
			}()
		}
	}()
	return nil
}
