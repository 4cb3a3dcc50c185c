// Command agent is the first and only service of a microVM. It sets up the guest, runs one task
// for the host and reports what changed. The host ends the VM.
package main

import (
	"encoding/gob"
	"encoding/json"
	"fmt"
	"os"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"autonomic/sandbox/vm/wire"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "this program runs only as the init of an Autonomic microVM")
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, "agent:", serve())
	// Both VMMs exit on a reboot; Firecracker would outlive a power-off.
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

type agent struct {
	*wire.Streams
	session *yamux.Session
	// workDisk is the device that will hold the shares.
	workDisk string
}

func serve() (err error) {
	a := &agent{}
	if err := loadDrivers(); err != nil {
		return err
	}
	channel, err := openChannel()
	if err != nil {
		return fmt.Errorf("no channel to the host: %w", err)
	}
	if a.session, a.Streams, err = wire.Guest(channel); err != nil {
		return err
	}
	if err := a.work(); err != nil {
		_ = a.report(wire.Report{Failure: err.Error()})
	}
	<-a.session.CloseChan()
	return os.ErrClosed
}

func (a *agent) work() error {
	if err := a.enterRoot(); err != nil {
		return err
	}
	if err := a.report(wire.Report{}); err != nil {
		return err
	}
	for orders := gob.NewDecoder(a.Control); ; {
		var order wire.Order
		if err := orders.Decode(&order); err != nil {
			return err
		}
		if order.Task == nil {
			rehearse()
			continue
		}
		return a.perform(order.Task, func() bool { return orders.Decode(&wire.Order{}) == nil })
	}
}

// perform runs the task. The only order that can follow it is to terminate.
func (a *agent) perform(task *wire.Task, awaitCancel func() bool) error {
	if err := a.furnish(task); err != nil {
		return err
	}
	network, err := openNetwork(a.session, task.Listen)
	if err != nil {
		return fmt.Errorf("private network: %w", err)
	}
	command, err := start(task, a.Stdin, a.Stdout, a.Stderr)
	if err != nil {
		return err
	}
	go func() {
		if awaitCancel() {
			command.terminate()
		}
	}()
	report := command.wait()
	network.flush()
	if err := a.report(report); err != nil {
		return err
	}
	return sendChanges(a.Changes, task.Shares)
}

func (a *agent) report(report wire.Report) error { return json.NewEncoder(a.Control).Encode(report) }
