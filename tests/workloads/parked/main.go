// The same as parked.c, in Go.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"syscall"
)

//go:noinline
func in_sleep() {
	for left := (syscall.Timespec{Sec: 1000}); syscall.Nanosleep(&left, &left) != nil; {
	}
}

//go:noinline
func in_poll() {
	for {
		syscall.Select(0, nil, nil, nil, nil)
	}
}

//go:noinline
func in_thread(name string, first func()) {
	runtime.LockOSThread()
	os.WriteFile("/proc/thread-self/comm", []byte(name), 0)
	first()
}

// Keeps main on the first thread.
func init() { runtime.LockOSThread() }

func main() {
	lines := bufio.NewScanner(os.Stdin)
	fmt.Println("ready", os.Getpid())
	lines.Scan()
	go in_thread("sleep", in_sleep)
	go in_thread("poll", in_poll)
	lines.Scan()
}
