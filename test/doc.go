// Package test holds the end-to-end, fault and benchmark suites. They run the
// built programs as separate processes, outside the checkout, against real NATS
// servers and real VMs.
package test
