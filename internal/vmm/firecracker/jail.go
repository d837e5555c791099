package firecracker

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/confine"
	"github.com/sandstate/sandstate/internal/vmm/process"
)

// warden furnishes the jail, runs the jailer and waits for it. It is process 1
// of a pid namespace and stays root, so it keeps its parent-death signal, and
// the kernel kills the VMM with it. Its mounts are in a namespace that ends
// with it too.
//
// The jail is a tmpfs, since the host's temporary folder may forbid devices and
// programs. That also makes the fsync of the device state cost nothing.
const warden = `set -e
root=$1 size=$2 user=$3; shift 3
mount --make-rslave /
mount -n -t tmpfs -o "nosuid,mode=700,nr_inodes=256,size=$size" jail "$root"
cd "$root"
while [ "$1" != -- ]; do
	: >"$2"
	mount -n -o "bind,$1" "$3" "$2"
	[ "$1" = ro ] || chown "$user" "$2"
	shift 3
done
shift
"$@"
exit`

// jailer starts VMMs in Firecracker's jailer.
type jailer struct {
	program, firecracker string
	cgroups              *confine.Cgroups // nil if there are no limits
}

func (j *jailer) spawn(cfg vmm.Config, files []file) (*child, error) {
	user, err := confine.NewUser()
	if err != nil {
		return nil, err
	}
	release := func() {
		if j.cgroups != nil {
			j.cgroups.Remove(user)
		}
		user.Release()
	}
	var proc *process.Process
	cmd, err := j.command(cfg, files, user)
	if err == nil {
		proc, err = process.Start(cmd, process.Options{Name: "firecracker", LastWords: halted, Exited: func(exit error) error {
			release()
			return explainExit(exit)
		}})
	}
	if err != nil {
		release()
		return nil, err
	}
	return &child{Process: proc, dir: fmt.Sprintf("/proc/%d/cwd", proc.Pid()), uid: user.ID}, nil
}

func (j *jailer) command(cfg vmm.Config, files []file, user *confine.User) (*exec.Cmd, error) {
	base, err := filepath.Abs(cfg.Dir)
	if err != nil {
		return nil, err
	}
	root := filepath.Join(base, filepath.Base(j.firecracker), user.Name(), "root")
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	binary, err := os.Stat(j.firecracker) // the jailer copies it
	if err != nil {
		return nil, err
	}
	id := strconv.Itoa(user.ID)
	args := []string{"-c", warden, "sandstate-warden", root, strconv.FormatInt(binary.Size()+2*maxState, 10), id}
	for _, f := range files {
		mode := "ro"
		if f.writable {
			mode = "rw"
		}
		args = append(args, mode, f.name, f.path)
	}
	args = append(args, "--", j.program, "--id", user.Name(), "--exec-file", j.firecracker, "--uid", id, "--gid", id, "--chroot-base-dir", base)
	if j.cgroups != nil {
		args = append(args, "--cgroup-version", "2", "--parent-cgroup", confine.ParentCgroup)
		for _, limit := range confine.Limits(cfg.CPUs, cfg.MemorySize) {
			args = append(args, "--cgroup", limit)
		}
	}
	cmd := exec.Command("/bin/sh", append(append(args, "--"), vmmArgs...)...)
	cmd.Dir, cmd.Env = base, []string{"PATH=" + os.Getenv("PATH") + ":/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: confine.Namespaces | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Credential: &syscall.Credential{}, // root, without this process's other groups
	}
	return cmd, nil
}
