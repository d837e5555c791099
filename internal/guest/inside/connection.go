package inside

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"

	"github.com/sandstate/sandstate/internal/storecall"
	"github.com/sandstate/sandstate/schemas"
)

// connection is the path of the agent's socket.
type connection string

// under returns what sends the verbs below a path.
func (c connection) under(path string) storecall.Store {
	return func(ctx context.Context, verb, key string, request, reply any) error {
		body, err := json.Marshal(request)
		if err != nil {
			return err
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://sandstate"+path+verb, bytes.NewReader(body))
		if err != nil {
			return err
		}
		req.Header.Set("Idempotency-Key", key)
		conn, err := net.Dial("unix", string(c))
		if err != nil {
			return fmt.Errorf("the sandbox's agent is out of reach: %w", err)
		}
		defer conn.Close()
		if err := req.Write(conn); err != nil {
			return err
		}
		resp, err := http.ReadResponse(bufio.NewReader(conn), req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode == http.StatusOK {
			return json.NewDecoder(resp.Body).Decode(reply)
		}
		var failure schemas.ErrorReply
		if json.NewDecoder(resp.Body).Decode(&failure) != nil || failure.Error == nil {
			return fmt.Errorf("the sandbox's agent answered %s", resp.Status)
		}
		return failure.Error
	}
}
