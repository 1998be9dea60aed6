// Sleeps 20 ms in a function that is inlined into its caller.
package main

import "syscall"

func wait_for_disk(time *syscall.Timespec) error { return syscall.Nanosleep(time, time) }

//go:noinline
func flush() {
	time := syscall.Timespec{Nsec: 20e6}
	for wait_for_disk(&time) != nil {
	}
}

func main() { flush() }
