// Blocks in C, which runs on another stack than the goroutine that called it.
package main

/*
#include <poll.h>
__attribute__((noinline)) int wait_in_c(void) {
	for (int left = 2; left > 0;) left -= poll(0, 0, 150) == 0;
	return 1;
}
*/
import "C"

//go:noinline
func callC() { C.wait_in_c() }

func main() { callC() }
