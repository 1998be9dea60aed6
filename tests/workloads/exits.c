// Functions that an optimizer gives more ways in or out than their source shows. Each of them is
// called 10 times, and sleeps once in each call.
#include "truth.h"

#define NAP usleep(1000)
volatile int served, is_open = 1;

FRAME int shared(void) { return NAP + 1; }
FRAME static int private(void) { return NAP + 2; }

// Tail calls: into the C library, to a function with other callers, and to one without.
FRAME int into_library(void) { return NAP; }
FRAME int into_shared(void) { return shared(); }
FRAME int pointed_into_private(void) { return private(); }
FRAME int pointed_into_shared(void) { return shared(); }
FRAME int pointed_into_pointer(int (*next)(void)) { return next(); }

FRAME int switches(int kind) {
    switch (kind) {
    case 0: return NAP + served;
    case 1: return NAP * served;
    case 2: return NAP - served;
    case 3: return NAP | served;
    case 4: return NAP ^ served;
    case 5: return NAP & served;
    default: return NAP + 7;
    }
}

__attribute__((cold, noipa)) int complain(void) { return NAP; }
FRAME int has_cold_part(int kind) {
    if (kind % 2) return complain() * served + complain();
    return NAP + 1;
}

// Its first instruction is the head of its loop.
FRAME void loops(void) { while (!is_open) {} }

__attribute__((noinline)) static int cloned(int unused, int *kind) { (void)unused; return NAP + *kind; }

// The first test is copied into the caller, which then calls `split.part.0`.
int split(int kind) {
    if (!is_open) return -1;
    for (int step = 0; step < served; step++) {
        if (kind < 0) printf("%d %d\n", step, kind), fprintf(stderr, "%d\n", step), perror("1"), puts("2");
        if (kind < -5) printf("%d %d\n", kind, step), fprintf(stderr, "%d\n", kind), perror("3"), puts("4");
    }
    return NAP + 1;
}

int partly_inlined(void) { return NAP + 3; }
int wholly_inlined(void) { return NAP + 4; }

// As a linker leaves two identical functions.
FRAME int lock_table(void) { return NAP + 6; }
int unlock_table(void) __attribute__((alias("lock_table")));

static int chosen(void) { return NAP + 5; }
static int (*choose(void))(void) { return chosen; }
int indirect(void) __attribute__((ifunc("choose")));

int (*volatile pointers[])() = {pointed_into_private, pointed_into_shared, pointed_into_pointer,
                                switches, has_cold_part, split, partly_inlined};

FRAME int round_of_calls(int kind) {
    int sum = into_library() + into_shared() + shared() + cloned(1, &kind) + indirect();
    sum += pointers[0]() + pointers[1]() + pointers[2](shared) + pointers[3](kind) + pointers[4](kind);
    sum += kind % 2 ? pointers[5](kind) + pointers[6]() : split(kind) + partly_inlined();
    return loops(), sum + wholly_inlined() + lock_table() + unlock_table();
}

int main(void) {
    for (int kind = 0; kind < 10; kind++) round_of_calls(kind);
}
