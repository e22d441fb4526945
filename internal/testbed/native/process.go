// Package native runs the project's programs on this host, without containers.
// The test bed and the demo share it.
package native

import (
	"bytes"
	"os"
	"os/exec"
	"sync"
)

// Process is a running program whose output is kept.
type Process struct {
	cmd    *exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

// Start runs cmd, collecting its standard output and error. On Linux the
// program is killed when this process ends, however it ends.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.SysProcAttr = dieWithParent()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ExitCode reports the outcome.
	}()
	return p, nil
}

// PID returns the operating system's id of the process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Logs returns all that the program has printed so far.
func (p *Process) Logs() string { return p.output.String() }

// Signal sends sig to the program.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Exited is closed once the program has ended and its output is complete.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// ExitCode waits for the program to end. It returns -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the program, if it still runs, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // Fails only if it has ended already.
	<-p.exited
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
