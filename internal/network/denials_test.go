package network

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// These tests run on synctest's clock.

func TestAFloodAddsFewReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hours = 6
		d, began := newDenials(), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), hours*time.Hour)
		defer cancel()
		flooded := make(chan int)
		go func() {
			n := 0
			for ; ctx.Err() == nil; n++ {
				d.add(schemas.Denial{Protocol: "dns", Name: fmt.Sprintf("secret.%d.a.test", n)})
				time.Sleep(time.Second)
			}
			flooded <- n
		}()
		var byHour [hours + 1]int
		counted := 0
		for d.Await(ctx) {
			listed, more := d.Take()
			require.LessOrEqual(t, len(listed), maxListed)
			require.NotContains(t, fmt.Sprint(listed), "secret")
			byHour[time.Since(began)/time.Hour]++
			counted += len(listed) + more
		}
		total := <-flooded
		listed, more := d.Take()
		require.Equal(t, total, counted+len(listed)+more)
		require.Equal(t, [...]int{10, 3, 3, 3, 3, 3, 0}, byHour)
	})
}

func TestADestinationIsReportedOnceForEachPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDenials()
		denial := func(port int) schemas.Denial { return schemas.Denial{Protocol: "tcp", Address: "10.0.0.1", Port: port} }
		report := func(ports ...int) ([]schemas.Denial, time.Duration) {
			began := time.Now()
			for _, port := range ports {
				d.add(denial(port))
			}
			require.True(t, d.Await(t.Context()))
			listed, _ := d.Take()
			return listed, time.Since(began)
		}
		listed, took := report(1, 1, 2)
		require.Equal(t, []schemas.Denial{denial(1), denial(2)}, listed)
		require.Equal(t, gather, took)
		listed, took = report(1, 3)
		require.Equal(t, []schemas.Denial{denial(3)}, listed)
		require.Equal(t, minGap, took)

		d.forget()
		listed, took = report(1)
		require.Equal(t, []schemas.Denial{denial(1)}, listed)
		require.Equal(t, gather, took)
	})
}

func TestReportedNamesAreShortAndPlain(t *testing.T) {
	for name, want := range map[string]string{
		"": "", "a.test": "a.test", "a.b.c.d.test": "*.c.d.test", `\027[2j.test`: "?.test", strings.Repeat("a", 64) + ".test": "?.test",
	} {
		require.Equal(t, want, redact(name))
	}
}
