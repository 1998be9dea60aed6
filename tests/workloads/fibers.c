// Two fibers take turns inside a function that ends in a tail call.
#include "truth.h"
#include <ucontext.h>

static ucontext_t scheduler, fibers[2];
static char stacks[2][1 << 16];
static int current, calls;

FRAME int take_turns(void) { return swapcontext(&fibers[current], &scheduler); }

static void serve(void) {
    for (;;) take_turns(), calls++;
}

int main(void) {
    for (int at = 0; at < 2; at++) {
        getcontext(&fibers[at]);
        fibers[at].uc_stack = (stack_t){.ss_sp = stacks[at], .ss_size = sizeof stacks[at]};
        makecontext(&fibers[at], serve, 0);
    }
    for (; calls < 10; current = !current) swapcontext(&scheduler, &fibers[current]);
    report("calls", calls);
}
