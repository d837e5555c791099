package client_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func Example() {
	ctx := context.Background()
	conn, err := nats.Connect(nats.DefaultURL, nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	c, err := client.New(conn)
	if err != nil {
		log.Fatal(err)
	}

	web := c.Sandbox("web")
	if _, err := web.Create(ctx, schemas.CreateRequest{}); err != nil && schemas.CodeOf(err) != schemas.CodeAlreadyExists {
		log.Fatal(err)
	}
	if _, err := web.WriteFile(ctx, "hello.py", strings.NewReader("print('hello')"), 0o644); err != nil {
		log.Fatal(err)
	}
	out, err := web.Exec(ctx, schemas.ExecRequest{Argv: []string{"python3", "hello.py"}}, client.Streams{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(*out.ExitCode, out.Stdout)
}
