// Two functions with the same code, for the linker to fold, and one function with two names.
#include "truth.h"

HELPER void inlined_in_one(void) { usleep(20000); }
HELPER void inlined_in_other(void) { usleep(20000); }

FRAME void lock(void) { inlined_in_one(); NO_TAIL_CALL; }
FRAME void unlock(void) { inlined_in_other(); NO_TAIL_CALL; }

FRAME void flush(void) { usleep(30000); NO_TAIL_CALL; }
void __app_flush(void) __attribute__((alias("flush")));

int main(int argc, char **argv) {
    (void)argv;
    argc > 1 ? lock() : unlock();
    __app_flush();
}
