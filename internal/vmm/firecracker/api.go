package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"

	"github.com/sandstate/sandstate/internal/vmm/process"
)

// maxReply bounds what is read from a VMM, which its guest may have taken over.
const maxReply = 1 << 20

// api is the SDK's client for one VMM. A call has no deadline: it ends with its
// reply or with the VMM. So whether it took effect is never in doubt while the
// VMM lives.
type api struct {
	ctx       context.Context // never ends; without one the client sets a deadline
	ops       *operations.Client
	transport runtime.ClientTransport
	http      *http.Transport
}

func newAPI(dial func(context.Context) (net.Conn, error)) *api {
	a := &api{ctx: context.Background(), http: &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReply,
	}}
	transport := openapi.New("localhost", "/", []string{"http"})
	transport.Transport, transport.Debug = a, false // it would follow the variable DEBUG
	a.transport, a.ops = transport, operations.New(transport, strfmt.Default)
	return a
}

// RoundTrip implements [http.RoundTripper].
func (a *api) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := a.http.RoundTrip(request)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxReply)
	}
	return reply, err
}

func (a *api) close() { a.http.CloseIdleConnections() }

// outcome turns the result of a call into Firecracker's own words, or into
// process.ErrHungUp if there was no reply.
func outcome(_ any, err error) error {
	var reply interface{ GetPayload() *models.Error }
	switch {
	case errors.As(err, &reply):
		return fmt.Errorf("firecracker: %.1000q", reply.GetPayload().FaultMessage)
	case errors.As(err, new(*url.Error)):
		return process.ErrHungUp
	default:
		return err
	}
}

func (a *api) putMachine(cpus int, memory int64) error {
	return outcome(a.ops.PutMachineConfiguration(operations.NewPutMachineConfigurationParamsWithContext(a.ctx).WithBody(
		&models.MachineConfiguration{VcpuCount: new(int64(cpus)), MemSizeMib: new(memory >> 20), TrackDirtyPages: true})))
}

func (a *api) putBootSource(args string) error {
	return outcome(a.ops.PutGuestBootSource(operations.NewPutGuestBootSourceParamsWithContext(a.ctx).WithBody(
		&models.BootSource{KernelImagePath: new(kernelFile), InitrdPath: initrdFile, BootArgs: args})))
}

// putDrive adds no root device: the initrd mounts the first.
func (a *api) putDrive(name string) error {
	return outcome(a.ops.PutGuestDriveByID(operations.NewPutGuestDriveByIDParamsWithContext(a.ctx).WithDriveID(name).WithBody(
		&models.Drive{DriveID: &name, PathOnHost: &name, IsRootDevice: new(false), IsReadOnly: new(false), CacheType: new(models.DriveCacheTypeWriteback)})))
}

func (a *api) putVsock() error {
	return outcome(a.ops.PutGuestVsock(operations.NewPutGuestVsockParamsWithContext(a.ctx).WithBody(
		&models.Vsock{GuestCid: new(int64(guestCID)), UdsPath: new(vsockSocket)})))
}

func (a *api) startInstance() error {
	return outcome(a.ops.CreateSyncAction(operations.NewCreateSyncActionParamsWithContext(a.ctx).WithInfo(
		&models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)})))
}

func (a *api) setState(state string) error {
	return outcome(a.ops.PatchVM(operations.NewPatchVMParamsWithContext(a.ctx).WithBody(&models.VM{State: &state})))
}

func (a *api) createSnapshot(kind string) error {
	return outcome(a.ops.CreateSnapshot(operations.NewCreateSnapshotParamsWithContext(a.ctx).WithBody(
		&models.SnapshotCreateParams{SnapshotType: kind, SnapshotPath: new(stateFile), MemFilePath: new(memoryFile)})))
}

// loadSnapshot leaves the VM paused. Its body is plain JSON, because the SDK
// has only the deprecated forerunners of two fields. Without track_dirty_pages
// a later Diff would not fail, but hold every page that is resident.
func (a *api) loadSnapshot(memory string) error {
	body := map[string]any{
		"snapshot_path":     savedStateFile,
		"mem_backend":       map[string]string{"backend_type": "File", "backend_path": memory},
		"track_dirty_pages": true,
	}
	return outcome(a.transport.Submit(&runtime.ClientOperation{
		ID: "loadSnapshot", Method: http.MethodPut, PathPattern: "/snapshot/load", Context: a.ctx,
		ProducesMediaTypes: []string{runtime.JSONMime}, ConsumesMediaTypes: []string{runtime.JSONMime},
		Params: runtime.ClientRequestWriterFunc(func(r runtime.ClientRequest, _ strfmt.Registry) error { return r.SetBodyParam(body) }),
		Reader: new(operations.LoadSnapshotReader),
	}))
}
